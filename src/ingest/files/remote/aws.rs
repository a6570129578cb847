//! The settings for a bucket in S3: those of the environment, those of a profile, and the bucket's own region.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use ini::{Ini, ParseOption, Properties};
use object_store::ClientOptions;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Setting};
use object_store::client::{HttpConnector, HttpRequest, HttpRequestBody, ReqwestConnector};

use super::request::block_on;
use crate::base::error::quoted;
use crate::{Cancel, Result};

/// The keys of a profile whose credentials only AWS's own tools can fetch.
const INDIRECT_CREDENTIALS: [&str; 4] = ["role_arn", "sso_session", "sso_start_url", "credential_process"];
const REGION_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) fn builder(cancel: &Cancel, bucket: &str) -> Result<AmazonS3Builder> {
    let builder = with_profile(AmazonS3Builder::from_env().with_bucket_name(bucket))?;
    Ok(match region_of(cancel, &builder, bucket) {
        Some(region) => builder.with_region(region),
        None => builder,
    })
}

/// Fills in what the environment leaves open from `AWS_PROFILE`, or else from the default profile.
fn with_profile(mut builder: AmazonS3Builder) -> Result<AmazonS3Builder> {
    let named = env::var("AWS_PROFILE").ok().filter(|name| !name.is_empty());
    let name = named.as_deref().unwrap_or("default");
    let sections = [
        section("AWS_SHARED_CREDENTIALS_FILE", "credentials", &[name])?,
        section("AWS_CONFIG_FILE", "config", &[&format!("profile {name}"), name])?,
    ];
    if named.is_some() && sections.iter().all(Option::is_none) {
        bail!(
            Usage,
            "there is no AWS profile {}; correct `AWS_PROFILE`, or add it to ~/.aws/config",
            quoted(name)
        );
    }
    let value = |key: &str| sections.iter().flatten().find_map(|section| section.get(key));
    let is_set = |setting| builder.get_config_value(&setting).is_some_and(|value| value != "false");
    let mut wanted = vec![(Setting::Region, "region"), (Setting::Endpoint, "endpoint_url")];
    if !is_set(Setting::AccessKeyId) && !is_set(Setting::SkipSignature) {
        // Falling back on other credentials would act as someone whom the user did not choose.
        if let Some(key) = INDIRECT_CREDENTIALS.into_iter().find(|key| value(key).is_some()) {
            bail!(
                Usage,
                "the AWS profile {} has `{key}`, which cannot be followed; first run `eval \"$(aws configure export-credentials --format env)\"`",
                quoted(name)
            );
        }
        wanted.extend([
            (Setting::AccessKeyId, "aws_access_key_id"),
            (Setting::SecretAccessKey, "aws_secret_access_key"),
            (Setting::Token, "aws_session_token"),
        ]);
    }
    for (setting, key) in wanted {
        if let Some(value) = value(key).filter(|_| builder.get_config_value(&setting).is_none()) {
            builder = builder.with_config(setting, value);
        }
    }
    Ok(builder)
}

/// The first section that has one of these `titles`, in the file that `variable` names or else in `~/.aws/`.
fn section(variable: &str, file_name: &str, titles: &[&str]) -> Result<Option<Properties>> {
    let in_home = || Some(env::home_dir()?.join(".aws").join(file_name));
    let Some(path) = env::var_os(variable).map(PathBuf::from).or_else(in_home).filter(|path| path.is_file())
    else {
        return Ok(None);
    };
    // The parser's message could quote a key.
    let file =
        Ini::load_from_file_opt(&path, ParseOption { enabled_escape: false, ..ParseOption::default() })
            .map_err(|_| {
                error!(Usage, "{} cannot be read as a file of AWS profiles; correct it", path.display())
            })?;
    Ok(titles.iter().find_map(|&title| file.section(Some(title)).cloned()))
}

/// Asks the endpoint where the bucket is. S3 tells that to anyone, so the request carries no credentials.
fn region_of(cancel: &Cancel, builder: &AmazonS3Builder, bucket: &str) -> Option<String> {
    let setting = |setting| builder.get_config_value(&setting);
    let endpoint = setting(Setting::S3Endpoint).or_else(|| setting(Setting::Endpoint)).unwrap_or_else(|| {
        format!("https://s3.{}.amazonaws.com", setting(Setting::Region).as_deref().unwrap_or("us-east-1"))
    });
    let options = ClientOptions::new().with_allow_http(true).with_timeout(REGION_TIMEOUT);
    let client = ReqwestConnector::default().connect(&options).ok()?;
    let mut request = HttpRequest::new(HttpRequestBody::empty());
    *request.method_mut() = "HEAD".parse().ok()?;
    *request.uri_mut() = format!("{}/{bucket}", endpoint.trim_end_matches('/')).parse().ok()?;
    let reply = block_on(cancel, async move { Ok(client.execute(request).await.ok()) }).ok()??;
    let region = reply.headers().get("x-amz-bucket-region")?.to_str().ok()?;
    // The region becomes part of a host's name.
    let is_name =
        !region.is_empty() && region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    is_name.then(|| region.into())
}
