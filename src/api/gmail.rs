//! The handler for `/gmail`, which saves a mailbox's credentials.

use axum::Json;

use super::{
    Answer, State,
    extract::{Body, Path},
    wire::SignedIn,
};
use crate::{blocking, domain::base::problem::Problem, gmail::Credentials};

pub async fn sign_in(
    api: State,
    Path(account): Path<String>,
    Body(credentials): Body<Credentials>,
) -> Answer<SignedIn> {
    credentials.check().map_err(Problem::invalid)?;
    let folder = api.config().places.gmail();
    let (target, name) = (folder.clone(), account.clone());
    blocking::run(&folder, move || credentials.save(&target, &name))
        .await
        .flatten()
        .map_err(|error| Problem::failed(format!("cannot keep the sign-in in {}: {error}", folder.display())))?;
    api.bus.tell_of_a_sign_in();
    Ok(Json(SignedIn { account }))
}
