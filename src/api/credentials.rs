//! Credentials as kubectl treats them. kube would send a token file's newline along, and log a plugin's output.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use http::{HeaderValue, Request, header::AUTHORIZATION};
use kube::{
    Client, Config,
    client::{AuthError, Body, ClientBuilder},
};
use tower::util::{MapErrLayer, MapRequestLayer};

use crate::{BoxError, sync::lock};

const READ_AGAIN_AFTER: Duration = Duration::from_secs(60);

/// `Client::try_from`, but a token file is trimmed each time that it is read, and no error quotes a credential.
pub fn build_client(mut config: Config) -> Result<Client, BoxError> {
    let user = &mut config.auth_info;
    let only_the_file = user.token.is_none() && user.auth_provider.is_none() && user.username.is_none();
    let path = user.token_file.take_if(|_| only_the_file && user.exec.is_none());
    let file = path.map(|path| TokenFile::open(path.into())).transpose()?.map(Arc::new);
    let authorize = MapRequestLayer::new(move |mut request: Request<Body>| {
        if let Some(file) = &file {
            request.headers_mut().insert(AUTHORIZATION, file.header());
        }
        request
    });
    let conceal = MapErrLayer::new(|error: BoxError| match error.downcast::<AuthError>() {
        Ok(error) => BoxError::from(without_output(*error)),
        Err(other) => other,
    });
    match ClientBuilder::try_from(config) {
        Ok(builder) => Ok(builder.with_layer(&authorize).with_layer(&conceal).build()),
        Err(kube::Error::Auth(error)) => Err(without_output(error).into()),
        Err(other) => Err(other.into()),
    }
}

/// kube quotes what a plugin has printed, and that is the credential.
fn without_output(error: AuthError) -> kube::Error {
    kube::Error::Auth(match error {
        AuthError::AuthExecRun { out, .. } => {
            let complaint = String::from_utf8_lossy(&out.stderr);
            AuthError::AuthExec(format!(
                "the credential plugin ended with {}: {:?}",
                out.status,
                complaint.trim()
            ))
        }
        AuthError::AuthExecParse(_) => {
            AuthError::AuthExec("the credential plugin printed no ExecCredential".into())
        }
        other => other,
    })
}

struct TokenFile {
    path: PathBuf,
    last: Mutex<(HeaderValue, Instant)>,
}

impl TokenFile {
    fn open(path: PathBuf) -> Result<Self, BoxError> {
        let header = read(&path).map_err(|error| format!("cannot read the token file {path:?}: {error}"))?;
        Ok(Self { path, last: Mutex::new((header, Instant::now())) })
    }

    /// The last token that could be read.
    fn header(&self) -> HeaderValue {
        let (header, read_at) = &mut *lock(&self.last);
        if read_at.elapsed() >= READ_AGAIN_AFTER {
            *read_at = Instant::now();
            *header = read(&self.path).unwrap_or_else(|_| header.clone());
        }
        header.clone()
    }
}

fn read(path: &Path) -> Result<HeaderValue, BoxError> {
    let mut header = HeaderValue::try_from(format!("Bearer {}", std::fs::read_to_string(path)?.trim()))?;
    header.set_sensitive(true);
    Ok(header)
}
