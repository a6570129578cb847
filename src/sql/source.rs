//! A query's result as a source. The job's own thread pulls each batch, so no task of the runtime ever waits for it.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::Thread;

use arrow_schema::SchemaRef;
use datafusion::error::Result as Fallible;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::prelude::DataFrame;
use futures_util::{StreamExt, TryStreamExt};
use tokio::runtime::Handle;

use crate::Source;
use crate::context::Halt;

/// The query runs once, on all its partitions, when the job starts to read it. Convert inside the Tokio runtime.
impl From<DataFrame> for Source {
    fn from(frame: DataFrame) -> Self {
        pulled(frame.schema().inner().clone(), frame.execute_stream())
    }
}

/// Convert inside the Tokio runtime.
impl From<SendableRecordBatchStream> for Source {
    fn from(stream: SendableRecordBatchStream) -> Self {
        pulled(stream.schema(), std::future::ready(Ok(stream)))
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn pulled(
    schema: SchemaRef,
    start: impl Future<Output = Fallible<SendableRecordBatchStream>> + Send + 'static,
) -> Source {
    let (runtime, mut batches) =
        (Handle::try_current(), futures_util::stream::once(start).try_flatten().boxed());
    Source::waiting("the query", schema, move |halt: &Halt| {
        let Ok(runtime) = &runtime else {
            bail!(
                Usage,
                "the query became a source outside a Tokio runtime; convert it in an async function"
            );
        };
        let (_inside, waker) = (runtime.enter(), Waker::from(Arc::new(Unpark(std::thread::current()))));
        loop {
            halt.check()?;
            match batches.poll_next_unpin(&mut Context::from_waker(&waker)) {
                Poll::Ready(next) => {
                    return next
                        .transpose()
                        .map_err(|cause| super::from_datafusion(&cause).at("the query failed"));
                }
                Poll::Pending => std::thread::park_timeout(Halt::PATIENCE),
            }
        }
    })
}
