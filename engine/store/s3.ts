import { createHash } from 'node:crypto';
import { Readable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import * as s3 from '@aws-sdk/client-s3';
import { RangesnapError, transientError, usageError } from '../../contract/errors.ts';
import { printable } from '../../contract/names.ts';
import { sumOf } from '../../contract/sums.ts';
import { waitingFor } from '../../contract/waits.ts';
import type { Store, StoredObject } from './store.ts';

const tries = 4;
/** A connection that moves no byte for this long is given up. */
const stallMs = 20_000;

let shared: s3.S3Client | undefined;

/** Region, credentials and endpoint come from the SDK's standard chain. */
function client(): s3.S3Client {
  return (shared ??= new s3.S3Client({
    // Other servers seldom have a DNS name for each bucket.
    forcePathStyle: Boolean(process.env.AWS_ENDPOINT_URL_S3 ?? process.env.AWS_ENDPOINT_URL) || undefined,
    followRegionRedirects: true,
    // `send` below retries, because the SDK retries neither a stream nor a body that breaks off.
    maxAttempts: 1,
    // It would warn of each such failure on the console, among a worker's JSON lines.
    logger: { debug() {}, info() {}, warn() {}, error() {} },
    requestChecksumCalculation: 'WHEN_REQUIRED',
    responseChecksumValidation: 'WHEN_REQUIRED',
    requestHandler: { connectionTimeout: 5000 },
  }));
}

function encryption(): Pick<s3.PutObjectRequest, 'ServerSideEncryption' | 'SSEKMSKeyId'> {
  const { RANGESNAP_S3_SSE: asked, RANGESNAP_S3_SSE_KMS_KEY_ID: key } = process.env;
  const method = asked || (key ? 'aws:kms' : undefined);
  if (method && !['AES256', 'aws:kms', 'aws:kms:dsse'].includes(method)) {
    throw usageError('RANGESNAP_S3_SSE must be AES256, aws:kms or aws:kms:dsse.');
  }
  return { ServerSideEncryption: method as s3.ServerSideEncryption | undefined, SSEKMSKeyId: key || undefined };
}

interface SdkError extends Error {
  code?: string;
  $metadata?: { httpStatusCode?: number };
}

const statusOf = (error: unknown): number => (error as SdkError).$metadata?.httpStatusCode ?? 0;
const isMissingKey = (error: unknown): boolean => (error as Error).name === 'NoSuchKey';

interface Attempt {
  abortSignal: AbortSignal;
  /** Says that bytes moved. */
  touch: () => void;
}

export class S3Store implements Store {
  readonly url: string;

  constructor(
    private readonly bucket: string,
    private readonly prefix: string,
    private readonly signal?: AbortSignal,
  ) {
    this.url = `s3://${bucket}${prefix && `/${prefix}`}`;
  }

  get(key: string, range?: { start: number; length: number }): Promise<Buffer | undefined> {
    const Range = range && `bytes=${range.start}-${range.start + range.length - 1}`;
    return this.send('read', async ({ abortSignal, touch }) => {
      try {
        const { Body } = await client().send(new s3.GetObjectCommand({ ...this.at(key), Range }), { abortSignal });
        const chunks: Buffer[] = [];
        for await (const chunk of Body as Readable) {
          chunks.push(chunk as Buffer);
          touch();
        }
        return Buffer.concat(chunks);
      } catch (error) {
        if (isMissingKey(error)) return undefined;
        if (statusOf(error) === 416) return Buffer.alloc(0);
        throw error;
      }
    });
  }

  async put(key: string, chunks: Uint8Array[], sha256?: string): Promise<void> {
    await this.send('write', (attempt) => this.upload(attempt, key, chunks, sha256));
  }

  putIfAbsent(key: string, bytes: Uint8Array): Promise<boolean> {
    const sha256 = createHash('sha256').update(bytes).digest('hex');
    return this.send('write', async (attempt) => {
      try {
        await this.upload(attempt, key, [bytes], sha256, '*');
        return true;
      } catch (error) {
        if (statusOf(error) === 412) return false;
        throw error;
      }
    });
  }

  copy(from: string, to: string): Promise<boolean> {
    const CopySource = `${this.bucket}/${this.at(from).Key.split('/').map(encodeURIComponent).join('/')}`;
    const command = new s3.CopyObjectCommand({ ...this.at(to), CopySource, ...encryption() });
    return this.send('write', async ({ abortSignal }) => {
      try {
        await client().send(command, { abortSignal });
        return true;
      } catch (error) {
        // Servers differ in how they refuse a missing source.
        if (statusOf(error) < 500 && !(await this.get(from, { start: 0, length: 1 }))) return false;
        throw error;
      }
    });
  }

  async list(folder: string): Promise<StoredObject[]> {
    const Prefix = `${this.at(folder).Key}/`;
    return (await this.pages({ Prefix }))
      .flatMap((page) => page.Contents ?? [])
      .flatMap(({ Key, Size = 0, LastModified = new Date() }) =>
        Key === undefined || Key.endsWith('/')
          ? []
          : { key: `${folder}/${Key.slice(Prefix.length)}`, bytes: Size, writtenAt: LastModified.getTime() },
      );
  }

  async folders(folder: string): Promise<string[]> {
    const Prefix = this.at(folder && `${folder}/`).Key;
    const pages = await this.pages({ Prefix, Delimiter: '/' });
    return pages
      .flatMap((page) => page.CommonPrefixes ?? [])
      .flatMap((inner) => inner.Prefix?.slice(Prefix.length, -1) ?? []);
  }

  async remove(folder: string): Promise<void> {
    await this.delete((await this.list(folder)).map(({ key }) => key));
  }

  async delete(keys: string[]): Promise<void> {
    const objects = keys.map((key) => ({ Key: this.at(key).Key }));
    for (let start = 0; start < objects.length; start += 1000) {
      const Delete = { Objects: objects.slice(start, start + 1000), Quiet: true };
      await this.send('delete in', async ({ abortSignal }) => {
        const command = new s3.DeleteObjectsCommand({ Bucket: this.bucket, Delete });
        const name = (await client().send(command, { abortSignal })).Errors?.[0]?.Code;
        const httpStatusCode = name === 'AccessDenied' ? 403 : 500;
        if (name) throw Object.assign(new Error(name), { name, $metadata: { httpStatusCode } });
      });
    }
  }

  private async pages(request: { Prefix: string; Delimiter?: string }): Promise<s3.ListObjectsV2Output[]> {
    const pages: s3.ListObjectsV2Output[] = [];
    do {
      const ContinuationToken = pages.at(-1)?.NextContinuationToken;
      const command = new s3.ListObjectsV2Command({ Bucket: this.bucket, ...request, ContinuationToken });
      pages.push(await this.send('list', ({ abortSignal }) => client().send(command, { abortSignal })));
    } while (pages.at(-1)?.IsTruncated);
    return pages;
  }

  private at(key: string): { Bucket: string; Key: string } {
    return { Bucket: this.bucket, Key: this.prefix ? `${this.prefix}/${key}` : key };
  }

  private async upload(
    { abortSignal, touch }: Attempt,
    key: string,
    chunks: Uint8Array[],
    sha256?: string,
    IfNoneMatch?: string,
  ): Promise<void> {
    const ContentLength = sumOf(chunks, 'length');
    function* slices(): Generator<Uint8Array> {
      for (const chunk of chunks) {
        for (let start = 0; start < chunk.length; start += 2 ** 18) {
          touch();
          yield chunk.subarray(start, start + 2 ** 18);
        }
      }
    }
    // A stream spares a large part the copy into one buffer.
    const Body = ContentLength < 2 ** 20 ? Buffer.concat(chunks) : Readable.from(slices(), { objectMode: false });
    const ChecksumSHA256 = sha256 && Buffer.from(sha256, 'hex').toString('base64');
    const request = { ...this.at(key), Body, ContentLength, ChecksumSHA256, IfNoneMatch, ...encryption() };
    await client().send(new s3.PutObjectCommand(request), { abortSignal });
  }

  private async send<Result>(verb: string, request: (attempt: Attempt) => Promise<Result>): Promise<Result> {
    for (let tried = 1, moves = 0; ; tried++) {
      this.signal?.throwIfAborted();
      const stalled = new AbortController();
      const stop = (): void => stalled.abort();
      const timer = setTimeout(stop, stallMs);
      this.signal?.addEventListener('abort', stop);
      try {
        const touch = (): unknown => (moves++, timer.refresh());
        const wait = { what: `S3, to ${verb} ${printable(this.url)}`, moved: () => moves };
        return await waitingFor(this.signal, wait, request({ abortSignal: stalled.signal, touch }));
      } catch (error) {
        this.signal?.throwIfAborted();
        const failure = this.describe(verb, error as SdkError, stalled.signal.aborted);
        if (failure.kind !== 'transient' || tried === tries) throw failure;
      } finally {
        clearTimeout(timer);
        this.signal?.removeEventListener('abort', stop);
      }
      await sleep(50 * 2 ** tried * (1 + Math.random()));
    }
  }

  private describe(verb: string, error: SdkError, stalled: boolean): RangesnapError {
    if (error instanceof RangesnapError) return error;
    const failed = `Cannot ${verb} ${printable(this.url)}`;
    const status = statusOf(error);
    if (stalled) return transientError(`${failed}: S3 moved no byte for ${stallMs / 1000}s.`);
    if (error.name === 'NoSuchBucket') {
      return usageError(`The bucket ${this.bucket} does not exist. Create it, or check the destination and endpoint.`);
    }
    if (error.name === 'CredentialsProviderError') {
      return usageError(`${failed}: no credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE.`);
    }
    if (error.message.includes('Region is missing')) return usageError(`${failed}: no region. Set AWS_REGION.`);
    if (status === 0) {
      return transientError(`${failed}: ${error.code ?? error.name}. Check the network and AWS_ENDPOINT_URL_S3.`);
    }
    const answer = `${failed}: S3 answered ${status} ${error.name}.`;
    const mayPass =
      /Timeout|Expired|Skew|BadDigest|IncompleteBody/.test(error.name) || [408, 409, 429].includes(status);
    if (mayPass || (status >= 500 && status !== 501)) return transientError(answer);
    return usageError(`${answer} Check the credentials, and that they allow Get, Put and DeleteObject and ListBucket.`);
  }
}
