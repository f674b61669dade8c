//! Token files as kubectl reads them. kube would send a trailing newline along, and fail every request.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use http::{HeaderValue, Request, header::AUTHORIZATION};
use kube::{
    Client, Config,
    client::{Body, ClientBuilder},
};
use tower::util::MapRequestLayer;

use crate::{BoxError, sync::lock};

const READ_AGAIN_AFTER: Duration = Duration::from_secs(60);

/// `Client::try_from`, but for a token file, which is trimmed each time that it is read.
pub fn build_client(mut config: Config) -> Result<Client, BoxError> {
    let user = &mut config.auth_info;
    let only_the_file = user.token.is_none() && user.auth_provider.is_none() && user.username.is_none();
    let Some(path) = user.token_file.take_if(|_| only_the_file && user.exec.is_none()) else {
        return Ok(Client::try_from(config)?);
    };
    let file = Arc::new(TokenFile::open(path.into())?);
    let authorize = MapRequestLayer::new(move |mut request: Request<Body>| {
        request.headers_mut().insert(AUTHORIZATION, file.header());
        request
    });
    Ok(ClientBuilder::try_from(config)?.with_layer(&authorize).build())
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
