//! Gives each Widget a ConfigMap and an entry in the inventory, and removes the entry when it goes.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams},
    runtime::{
        Controller,
        controller::Action,
        finalizer::{self, Event, finalizer},
    },
};
use serde_json::json;

use super::{
    Context,
    resources::{Widget, WidgetStatus},
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Kube(#[from] kube::Error),
    #[error("cannot update the inventory: {0}")]
    Inventory(#[from] std::io::Error),
}

pub fn controller(client: &Client) -> Controller<Widget> {
    Controller::new(Api::default_namespaced(client.clone()), Default::default())
        .owns(Api::<ConfigMap>::default_namespaced(client.clone()), Default::default())
}

pub async fn reconcile(
    widget: Arc<Widget>,
    context: Arc<Context>,
) -> Result<Action, finalizer::Error<Error>> {
    // The inventory is outside Kubernetes, and is fenced with the term's token.
    let Context { term, client, inventory } = &*context;
    let widgets = Api::default_namespaced(client.clone());
    let act = async |event: Event<Widget>| {
        match event {
            Event::Apply(widget) => apply(&widget, &context).await?,
            Event::Cleanup(widget) => inventory.set(term.token(), widget.name_any(), None).await?,
        }
        Ok(Action::await_change())
    };
    finalizer(&widgets, "example.com/inventory", widget, act).await
}

async fn apply(widget: &Widget, context: &Context) -> Result<(), Error> {
    let Context { term, client, inventory } = context;
    let (name, color) = (widget.name_any(), &widget.spec.color);
    let map = ConfigMap {
        metadata: ObjectMeta {
            name: Some(name.clone()),
            owner_references: Some(widget.controller_owner_ref(&()).into_iter().collect()),
            ..Default::default()
        },
        data: Some([("color".into(), color.clone())].into()),
        ..Default::default()
    };
    let maps = Api::<ConfigMap>::default_namespaced(client.clone());
    maps.patch(&name, &PatchParams::apply("widget-operator").force(), &Patch::Apply(map)).await?;
    inventory.set(term.token(), name.clone(), Some(color.clone())).await?;

    let observed_generation = widget.metadata.generation;
    if widget.status.as_ref().is_none_or(|status| status.observed_generation != observed_generation) {
        let status = WidgetStatus { observed_generation, changed_by: term.identity().into() };
        let widgets = Api::<Widget>::default_namespaced(client.clone());
        widgets
            .patch_status(&name, &PatchParams::default(), &Patch::Merge(json!({ "status": status })))
            .await?;
    }
    Ok(())
}
