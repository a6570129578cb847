//! Reading a pipe on a thread of its own, so that a job can be cancelled while the writer is silent.

use std::io::{self, Cursor, Read};

use arrowwood_spill::Reservation;
use crossbeam_channel::{Receiver, Sender};

use super::PipeOpener;
use crate::runtime::StopSignal;

/// The largest block that is read at a time.
const BLOCK_BYTES: usize = 64 << 10;
/// The blocks that may wait in the channel. When it is full, the writer is held back.
const QUEUED_BLOCKS: usize = 8;

type Block = io::Result<Vec<u8>>;

pub(super) struct PipeReader {
    blocks: Receiver<Block>,
    current: Cursor<Vec<u8>>,
    failure: Option<io::Error>,
    stop_signal: StopSignal,
    _memory: Reservation,
}

impl PipeReader {
    /// The memory for the queued blocks, the current one, the one being sent, and the thread's buffer.
    pub const BYTES: usize = (QUEUED_BLOCKS + 3) * BLOCK_BYTES;

    /// Starts the thread. It ends with the pipe, or at its first read after this reader is dropped.
    pub fn spawn(opener: PipeOpener, stop_signal: StopSignal, memory: Reservation) -> io::Result<Self> {
        let (sender, blocks) = crossbeam_channel::bounded(QUEUED_BLOCKS);
        let stop = stop_signal.clone();
        std::thread::Builder::new().name("arrowwood-pipe".into()).spawn(move || {
            if let Err(cause) = send_blocks(opener, &sender, &stop) {
                // Sending fails only if the job has stopped listening.
                let _ = sender.send(Err(cause));
            }
        })?;
        Ok(Self { blocks, current: Cursor::default(), failure: None, stop_signal, _memory: memory })
    }
}

fn send_blocks(opener: PipeOpener, sender: &Sender<Block>, stop: &StopSignal) -> io::Result<()> {
    let mut pipe = opener()?;
    let mut buffer = vec![0; BLOCK_BYTES];
    loop {
        stop.check().map_err(io::Error::other)?;
        let count = match pipe.read(&mut buffer) {
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
            read => read?,
        };
        if count == 0 || sender.send(Ok(buffer[..count].to_vec())).is_err() {
            return Ok(());
        }
    }
}

impl Read for PipeReader {
    /// Waits for the first bytes, and then adds whatever else has already arrived.
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.failure.take().map_or(Ok(()), Err)?;
        let mut count = self.current.read(bytes)?;
        while count < bytes.len() {
            let block = if count == 0 {
                self.stop_signal.receive(&self.blocks)?
            } else {
                self.blocks.try_recv().ok()
            };
            let Some(block) = block else { break };
            self.current = match block {
                Ok(block) => Cursor::new(block),
                Err(cause) if count == 0 => return Err(cause),
                // The bytes that came before a failure are passed on first.
                Err(cause) => {
                    self.failure = Some(cause);
                    break;
                }
            };
            count += self.current.read(&mut bytes[count..])?;
        }
        Ok(count)
    }
}
