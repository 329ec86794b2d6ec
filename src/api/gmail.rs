//! The handler for `/gmail`, which saves a mailbox's credentials.

use axum::Json;

use super::{
    ApiResult, State,
    extract::{Body, Path},
    wire::SignedIn,
};
use crate::{blocking, domain::base::problem::Problem, gmail::Credentials};

pub async fn sign_in(
    api: State,
    Path(account): Path<String>,
    Body(credentials): Body<Credentials>,
) -> ApiResult<SignedIn> {
    credentials.check().map_err(Problem::invalid)?;
    let folder = api.config().paths.gmail();
    let (target, name) = (folder.clone(), account.clone());
    blocking::run(&folder, move || credentials.save(&target, &name))
        .await
        .flatten()
        .map_err(|error| Problem::failed(format!("cannot keep the sign-in in {}: {error}", folder.display())))?;
    api.bus.notify_sign_in();
    Ok(Json(SignedIn { account }))
}
