//! Running a request, and explaining its failure.
//!
//! A server can echo a request's signature or session token in its reply, so a message repeats nothing that the
//! server sent. It is made of the status code and of fixed phrases.

use std::io;
use std::time::Duration;

use object_store::client::{HttpError, HttpErrorKind};

use crate::Cancel;
use crate::base::error::printable;
use crate::base::fork::PerProcess;
use crate::ingest::files::secrets::without_secrets;

pub(super) const CHANGED: &str = "it changed while it was being read";

/// How often a caller that waits for a reply checks whether the job has been cancelled.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The error codes of S3 that tell a user what to correct. These are the only words of a reply that a message repeats.
const S3_CODES: [&str; 14] = [
    "AccessDenied",
    "AuthorizationHeaderMalformed",
    "ExpiredToken",
    "IllegalLocationConstraintException",
    "InvalidAccessKeyId",
    "InvalidBucketName",
    "InvalidObjectState",
    "InvalidToken",
    "NoSuchBucket",
    "PermanentRedirect",
    "RequestTimeTooSkewed",
    "SignatureDoesNotMatch",
    "SlowDown",
    "TokenRefreshRequired",
];

/// The Tokio runtime that all jobs share. A calling thread could not run a request, because that thread may already be
/// inside another runtime.
pub(in crate::ingest::files) fn runtime() -> io::Result<&'static tokio::runtime::Runtime> {
    static RUNTIME: PerProcess<io::Result<tokio::runtime::Runtime>> = PerProcess::new();
    let start = || tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    RUNTIME.get_or_init(start).as_ref().map_err(|cause| io::Error::other(cause.to_string()))
}

/// Runs a request, and blocks until it ends or the job is cancelled.
pub(in crate::ingest::files) fn block_on<T: Send + 'static>(
    cancel: &Cancel,
    request: impl Future<Output = object_store::Result<T>> + Send + 'static,
) -> io::Result<T> {
    let runtime = runtime()?;
    let (sender, reply) = crossbeam_channel::bounded(1);
    let task = runtime.spawn(async move { _ = sender.send(request.await) });
    loop {
        match reply.recv_timeout(POLL_INTERVAL) {
            Ok(outcome) => return outcome.map_err(|cause| explain(&cause)),
            Err(cause) if cause.is_timeout() && !cancel.is_cancelled() => {}
            Err(_) => {
                task.abort();
                return Err(io::Error::other("the request was stopped"));
            }
        }
    }
}

/// An error's message, with the secrets removed from its addresses. Use this only for an error that cannot quote a
/// server's reply.
pub(in crate::ingest::files) fn safe_message(cause: impl ToString) -> String {
    printable(&without_secrets(&cause.to_string()))
}

pub(in crate::ingest::files) fn explain(cause: &object_store::Error) -> io::Error {
    use object_store::Error::*;
    let text = cause.to_string();
    // The crate keeps the status in a private type, so only its message has it.
    let status = text.split_once("status code: ").and_then(|(_, rest)| rest.get(..3)?.parse::<u16>().ok());
    let code = S3_CODES.iter().find(|code| text.contains(&format!("<Code>{code}</Code>")));
    let code = code.map_or(String::new(), |code| format!(" ({code})"));
    match (cause, status) {
        (NotFound { .. }, _) => io::Error::new(io::ErrorKind::NotFound, format!("it does not exist{code}")),
        (Precondition { .. }, _) => io::Error::other(CHANGED),
        (PermissionDenied { .. } | Unauthenticated { .. }, _) | (_, Some(401 | 403)) => {
            io::Error::new(io::ErrorKind::PermissionDenied, format!("access is denied{code}"))
        }
        (NotSupported { .. }, _) => {
            io::Error::new(io::ErrorKind::InvalidInput, "the server does not answer requests for ranges")
        }
        (_, Some(status)) => io::Error::other(format!("the server answered with status {status}{code}")),
        _ => io::Error::other(explain_without_status(cause)),
    }
}

/// Explains a failure for which the server gave no status.
fn explain_without_status(cause: &object_store::Error) -> String {
    let causes = || std::iter::successors(Some(cause as &dyn std::error::Error), |cause| cause.source());
    let root = causes().last().map_or(String::new(), ToString::to_string);
    match causes().find_map(|cause| cause.downcast_ref::<HttpError>()).map(HttpError::kind) {
        // Nothing has been sent yet, so nothing can have been echoed.
        Some(HttpErrorKind::Connect) => format!("no connection could be made: {}", safe_message(root)),
        Some(HttpErrorKind::Timeout) => "the request timed out".into(),
        Some(_) if root.contains("scheme is not allowed") => {
            "plain HTTP is not allowed without `AWS_ALLOW_HTTP=true`, or the same for `GOOGLE_` or `AZURE_`"
                .into()
        }
        Some(_) => "the connection broke before the reply was complete".into(),
        None if root.contains("redirect without LOCATION") => "the server redirects to another region".into(),
        None => "the server's reply is not valid".into(),
    }
}
