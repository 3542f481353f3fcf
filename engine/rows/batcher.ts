import type { Key } from '../../contract/manifest.ts';
import { batchBytes, type ColumnBatch } from '../columns/batch.ts';
import type { ResultSink } from '../mysql/result-parser.ts';
import { bytesOfPackets, type RowDecoder } from './row-decoder.ts';
import type { Throttle } from './throttle.ts';

export interface BatchSink {
  /** Takes a batch, which is reused after the call. A promise stops the socket until it settles. */
  add(batch: ColumnBatch, lastKey: Key | undefined): Promise<void> | undefined;
  /** Called between two statements, when waiting holds no lock on the server. */
  rest(): Promise<void>;
}

/** Rows count as progress once their batch is handed on, so a slow read does not wait to fill one. */
const batchMs = 1000;

/** Decodes one connection's results, and hands their rows on in batches. The last, unfilled one stays in the decoder. */
export class Batcher {
  rowsRead = 0;
  bytesRead = 0;
  private batchBegan = 0;

  constructor(
    private readonly throttle: Throttle,
    private readonly maxBytes: number,
  ) {}

  /** `got` counts what arrives. */
  decoding(decoder: RowDecoder, sink: BatchSink, got = { rows: 0, bytes: 0 }): ResultSink {
    const { batch } = decoder;
    return {
      fields: (definitions) => decoder.checkFields(definitions),
      rows: (rows) => {
        const bytes = bytesOfPackets(rows);
        if (batch.rows === 0) this.batchBegan = performance.now();
        decoder.decode(rows);
        this.throttle.spend(bytes);
        this.rowsRead += rows.count;
        this.bytesRead += bytes;
        got.rows += rows.count;
        got.bytes += bytes;
        const isFull = batch.bytes >= Math.min(batchBytes, this.maxBytes);
        if (!isFull && performance.now() < this.batchBegan + batchMs) return undefined;
        const wait = sink.add(batch, decoder.lastKey);
        batch.clear();
        return wait;
      },
    };
  }

  /** For a statement that may be long, so that the rate must be kept while it runs. */
  paced(decoder: RowDecoder, sink: BatchSink): ResultSink {
    const decoding = this.decoding(decoder, sink);
    return { ...decoding, rows: (rows) => decoding.rows(rows) ?? this.throttle.settle(50) };
  }
}
