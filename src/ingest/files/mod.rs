//! Finding files and reading their bytes, on a disk, in an object store or from a pipe.
//!
//! [`listing`] expands the user's paths into files. It asks [`tables`] for those of Delta Lake and Iceberg, and refuses
//! other [`table_formats`]. `remote` does the same for each [`address`] in a bucket or on the web, whose [`secrets`] no
//! message may show, and lets [`output`] write to one. Each file, or each [`pipe`], then becomes a
//! [`data_file::DataFile`], which knows its format and [`compression`], and opens a [`handle`] to its bytes.
//! [`identity`] tells whether two paths lead to one file, and whether a file has changed during the job.

pub(crate) mod address;
mod compression;
pub(super) mod data_file;
pub(super) mod handle;
pub(super) mod identity;
pub(crate) mod listing;
pub(crate) mod output;
pub(super) mod pipe;
#[cfg(feature = "remote")]
mod remote;
pub(crate) mod secrets;
pub(crate) mod table_formats;
pub(super) mod tables;
mod zip;
