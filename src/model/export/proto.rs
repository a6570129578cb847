//! The messages of an ONNX file, with only the fields that we write. The tags are those of ONNX's specification.

use bytes::Bytes;
use prost::Message;

/// The type of a tensor's elements.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Element {
    Float = 1,
    Int64 = 7,
    Text = 8,
}

#[derive(Message)]
pub(super) struct File {
    #[prost(int64, tag = 1)]
    pub ir_version: i64,
    #[prost(string, tag = 2)]
    pub producer_name: String,
    #[prost(message, required, tag = 7)]
    pub graph: Graph,
    #[prost(message, repeated, tag = 8)]
    pub operator_sets: Vec<OperatorSet>,
    #[prost(message, repeated, tag = 14)]
    pub metadata: Vec<Entry>,
}

#[derive(Message)]
pub(super) struct OperatorSet {
    #[prost(string, required, tag = 1)]
    pub domain: String,
    #[prost(int64, tag = 2)]
    pub version: i64,
}

#[derive(Message)]
pub(super) struct Entry {
    #[prost(string, tag = 1)]
    pub key: String,
    #[prost(string, tag = 2)]
    pub value: String,
}

#[derive(Message)]
pub(super) struct Graph {
    #[prost(message, repeated, tag = 1)]
    pub operators: Vec<Operator>,
    #[prost(string, tag = 2)]
    pub name: String,
    #[prost(message, repeated, tag = 5)]
    pub constants: Vec<Tensor>,
    #[prost(message, repeated, tag = 11)]
    pub inputs: Vec<Declaration>,
    #[prost(message, repeated, tag = 12)]
    pub outputs: Vec<Declaration>,
}

#[derive(Message)]
pub(super) struct Operator {
    #[prost(string, repeated, tag = 1)]
    pub inputs: Vec<String>,
    #[prost(string, repeated, tag = 2)]
    pub outputs: Vec<String>,
    #[prost(string, tag = 4)]
    pub kind: String,
    #[prost(message, repeated, tag = 5)]
    pub attributes: Vec<Attribute>,
    #[prost(string, tag = 7)]
    pub domain: String,
}

#[derive(Message)]
pub(super) struct Attribute {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(float, optional, tag = 2)]
    float: Option<f32>,
    #[prost(int64, optional, tag = 3)]
    integer: Option<i64>,
    #[prost(float, repeated, tag = 7)]
    floats: Vec<f32>,
    #[prost(int64, repeated, tag = 8)]
    integers: Vec<i64>,
    #[prost(bytes = "bytes", repeated, tag = 9)]
    texts: Vec<Bytes>,
    /// Which of those fields holds the value.
    #[prost(int32, tag = 20)]
    kind: i32,
}

impl Attribute {
    fn empty(name: &str, kind: i32) -> Self {
        Self { name: name.into(), kind, ..Self::default() }
    }

    pub fn of_float(name: &str, float: f32) -> Self {
        Self { float: Some(float), ..Self::empty(name, 1) }
    }

    pub fn of_integer(name: &str, integer: i64) -> Self {
        Self { integer: Some(integer), ..Self::empty(name, 2) }
    }

    pub fn of_floats(name: &str, floats: impl IntoIterator<Item = f32>) -> Self {
        Self { floats: Vec::from_iter(floats), ..Self::empty(name, 6) }
    }

    pub fn of_integers(name: &str, integers: impl IntoIterator<Item = usize>) -> Self {
        Self {
            integers: integers.into_iter().map(|integer| integer as i64).collect(),
            ..Self::empty(name, 7)
        }
    }

    pub fn of_texts(name: &str, texts: impl IntoIterator<Item = impl Into<Bytes>>) -> Self {
        Self { texts: texts.into_iter().map(Into::into).collect(), ..Self::empty(name, 8) }
    }
}

#[derive(Message)]
pub(super) struct Tensor {
    #[prost(int64, repeated, tag = 1)]
    pub shape: Vec<i64>,
    #[prost(int32, tag = 2)]
    pub element: i32,
    #[prost(float, repeated, tag = 4)]
    pub floats: Vec<f32>,
    #[prost(int64, repeated, tag = 7)]
    pub integers: Vec<i64>,
    #[prost(string, tag = 8)]
    pub name: String,
}

/// The name and the type of one of the graph's inputs or outputs.
#[derive(Message)]
pub(super) struct Declaration {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(message, required, tag = 2)]
    value_type: Type,
}

impl Declaration {
    /// Declares a tensor with any number of rows, and so many `columns`.
    pub fn matrix(name: &str, element: Element, columns: usize) -> Self {
        let dimensions = vec![
            Dimension { size: None, name: Some("n".into()) },
            Dimension { size: Some(columns as i64), name: None },
        ];
        let tensor = TensorType { element: element as i32, shape: Shape { dimensions } };
        Self { name: name.into(), value_type: Type { tensor } }
    }
}

#[derive(Message)]
struct Type {
    #[prost(message, required, tag = 1)]
    tensor: TensorType,
}

#[derive(Message)]
struct TensorType {
    #[prost(int32, tag = 1)]
    element: i32,
    #[prost(message, required, tag = 2)]
    shape: Shape,
}

#[derive(Message)]
struct Shape {
    #[prost(message, repeated, tag = 1)]
    dimensions: Vec<Dimension>,
}

#[derive(Message)]
struct Dimension {
    #[prost(int64, optional, tag = 1)]
    size: Option<i64>,
    #[prost(string, optional, tag = 2)]
    name: Option<String>,
}
