//! The handlers for `/files`, which hold the bytes of the files that messages refer to.

use axum::{
    Json,
    body::{Body, Bytes, to_bytes},
    http::{
        StatusCode,
        header::{CONTENT_DISPOSITION, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS},
    },
    response::{IntoResponse, Response},
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Api, ApiResult, State,
    extract::{Path, Query},
    openapi::{DescribeOperation, OperationBuilder},
    wire::UploadedFile,
};
use crate::domain::{
    base::problem::{Problem, ProblemCode},
    message::attachment::{self, Attachment, File, MAX_FILE_BYTES, quote_name},
};

const OCTET_STREAM: &str = "application/octet-stream";

#[derive(Deserialize, JsonSchema)]
pub struct UploadQuery {
    /// The file's name, without a folder.
    name: String,
}

pub struct FileContent(Bytes);

pub async fn upload(api: State, Query(UploadQuery { name }): Query<UploadQuery>, body: Body) -> ApiResult<Attachment> {
    attachment::check_name(&name).map_err(refusal(&name))?;
    let content = to_bytes(body, MAX_FILE_BYTES).await.map_err(|_| {
        Problem::new(ProblemCode::TooLarge, format!("the file is over {} MiB, or was cut off", MAX_FILE_BYTES >> 20))
    })?;
    let file = File::new(&name, content).map_err(refusal(&name))?;
    let attachment = file.attachment.clone();
    api.store.store_file(file).await?;
    Ok(Json(attachment))
}

pub async fn download(api: State, Path(hash): Path<String>) -> Result<FileContent, Problem> {
    Ok(FileContent(api.store.file_content(hash).await?))
}

impl Api {
    /// Returns the uploaded files that a request names.
    pub(super) async fn uploaded_files(&self, named: Vec<UploadedFile>) -> Result<Vec<File>, Problem> {
        attachment::check_count(named.len())
            .map_err(|cause| Problem::new(ProblemCode::TooLarge, cause).with_key("files"))?;
        let mut files = Vec::new();
        for UploadedFile { name, hash } in named {
            files.push(File::new(&name, self.store.file_content(hash).await?).map_err(refusal(&name))?);
        }
        Ok(files)
    }
}

pub(super) fn refusal(name: &str) -> impl FnOnce(String) -> Problem {
    move |cause| Problem::invalid(format!("cannot take {}: {cause}", quote_name(name))).with_key("files")
}

/// The bytes are never served under their own type, so that a browser does not run a page that someone sent.
impl IntoResponse for FileContent {
    fn into_response(self) -> Response {
        let headers =
            [(CONTENT_TYPE, OCTET_STREAM), (CONTENT_DISPOSITION, "attachment"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
        (headers, self.0).into_response()
    }
}

impl DescribeOperation for FileContent {
    fn describe(draft: &mut OperationBuilder) {
        draft.answers::<String>(StatusCode::OK, OCTET_STREAM);
    }
}
