//! The library and the command, from outside. One binary, because each one links Arrow and Parquet.

mod bad_input;
mod checkpoint;
mod column_types;
mod command;
mod constraints;
mod continuing;
mod cuda;
mod datasets;
mod fixtures;
mod folds;
mod fuzz;
mod grouped;
mod inspecting;
mod learning;
mod libsvm;
mod model_file;
mod pipes;
mod reading;
mod same_bytes;
mod single_row;
mod stored;
mod support;
mod surface;
mod text_files;
mod workers;
