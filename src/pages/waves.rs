//! Visiting pages a few at a time, with the next ones on their way from disk.

use arrowwood_spill::{Blob, Lookahead, prefetched};

use crate::Result;

/// How pages are grouped into waves: the pages that are in use at one time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Waves {
    /// The rows that a wave should have.
    pub rows: usize,
    /// The memory that a wave may take beyond its pinned blobs.
    pub window: usize,
    /// How many waves are read ahead.
    pub prefetch: Lookahead,
}

impl Waves {
    /// Calls `visit` with each wave. `size` gives a page's rows and scratch bytes, and `blobs`
    /// lists those that the visit will use.
    ///
    /// Going `backwards` every other time starts on the pages that the system has cached last.
    pub fn sweep<P: Send>(
        self,
        mut pages: &mut [P],
        backwards: bool,
        size: impl Fn(&P) -> (usize, usize),
        blobs: impl Fn(&P, &mut dyn FnMut(&Blob)) + Sync,
        visit: impl FnMut(&mut [P]) -> Result<()>,
    ) -> Result<()> {
        let (mut waves, mut any_spilled) = (Vec::new(), false);
        while !pages.is_empty() {
            let (mut count, mut rows, mut bytes) = (0, 0, 0);
            for page in pages.iter() {
                let (page_rows, scratch) = size(page);
                bytes += scratch;
                blobs(page, &mut |blob| {
                    any_spilled |= blob.is_spilled();
                    bytes += if blob.is_spilled() { blob.size() } else { 0 };
                });
                if count > 0 && (rows + page_rows / 2 > self.rows || bytes > self.window) {
                    break;
                }
                (count, rows) = (count + 1, rows + page_rows);
            }
            waves.extend(pages.split_off_mut(..count));
        }
        if backwards {
            waves.reverse();
        }
        let all_blobs =
            |wave: &&mut [P], each: &mut dyn FnMut(&Blob)| wave.iter().for_each(|page| blobs(page, each));
        prefetched(
            waves.into_iter(),
            if any_spilled { self.prefetch } else { Lookahead::default() },
            all_blobs,
            visit,
        )
    }
}
