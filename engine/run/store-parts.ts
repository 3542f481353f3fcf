import { zip } from '../../contract/zip.ts';
import { checkFooter } from '../repository/check-parts.ts';
import type { Store } from '../store/store.ts';
import type { RunPart } from './receipts.ts';

export interface HeldPart {
  key: string;
  chunks: Uint8Array[];
  part: RunPart;
}

/** Stores many small parts in one call, and gives each part the store's tag if there is one. */
export async function storeParts(store: Store, held: HeldPart[]): Promise<void> {
  const tags = await store.putAll(held.map(({ key, chunks, part }) => ({ key, chunks, sha256: part.sha256 })));
  for (const [{ key, chunks, part }, tag] of zip(held, tags)) {
    if (tag === undefined) continue;
    // The bytes are still in memory, so checking the footer now saves verification a request.
    const bytes = Buffer.concat(chunks);
    await checkFooter(key, part, (start, length) => Promise.resolve(bytes.subarray(start, start + length)));
    part.tag = tag;
  }
}
