import { createHash } from 'node:crypto';
import * as s3 from '@aws-sdk/client-s3';
import { usageError } from '../../contract/errors.ts';

/** By region. The one under undefined takes its own from the SDK's standard chain, as all do their credentials and endpoint. */
const clients = new Map<string | undefined, s3.S3Client>();
/** By bucket, where S3 has said that it is. */
const regions = new Map<string, string>();

// The wait for a socket would count towards the connection's timeout. Each caller bounds its own requests.
const agent = { maxSockets: Infinity };

export function clientFor(bucket: string): s3.S3Client {
  const region = regions.get(bucket);
  const client =
    clients.get(region) ??
    new s3.S3Client({
      region,
      // Other servers seldom have a DNS name for each bucket.
      forcePathStyle: Boolean(process.env.AWS_ENDPOINT_URL_S3 ?? process.env.AWS_ENDPOINT_URL) || undefined,
      // The store retries, because the SDK retries neither a stream nor a body that breaks off. It also follows redirects,
      // since the SDK would do so with a stream that is already spent.
      maxAttempts: 1,
      // It would warn of each such failure on the console, among a worker's JSON lines.
      logger: { debug() {}, info() {}, warn() {}, error() {} },
      requestChecksumCalculation: 'WHEN_REQUIRED',
      responseChecksumValidation: 'WHEN_REQUIRED',
      requestHandler: { connectionTimeout: 5000, httpAgent: agent, httpsAgent: agent },
    });
  clients.set(region, client);
  return client;
}

/** Learns a bucket's region from a refusal of this client's request. True if the bucket has another client now. */
export function followRedirect(bucket: string, client: s3.S3Client, error: unknown): boolean {
  const { statusCode = 0, headers } = (error as s3.S3ServiceException).$response ?? {};
  const region = headers?.['x-amz-bucket-region'];
  if (!region || !/^[\w-]+$/.test(region) || ![301, 307, 400].includes(statusCode)) return false;
  regions.set(bucket, region);
  return clientFor(bucket) !== client;
}

export function encryption(): Pick<s3.PutObjectRequest, 'ServerSideEncryption' | 'SSEKMSKeyId'> {
  const { RANGESNAP_S3_SSE: asked, RANGESNAP_S3_SSE_KMS_KEY_ID: key } = process.env;
  const method = asked || (key ? 'aws:kms' : undefined);
  if (method && !['AES256', 'aws:kms', 'aws:kms:dsse'].includes(method)) {
    throw usageError('RANGESNAP_S3_SSE must be AES256, aws:kms or aws:kms:dsse.');
  }
  return { ServerSideEncryption: method as s3.ServerSideEncryption | undefined, SSEKMSKeyId: key || undefined };
}

/** With Content-MD5, which some servers insist on, and which the SDK no longer sends. */
export function deleteCommand(input: s3.DeleteObjectsCommandInput): s3.DeleteObjectsCommand {
  const command = new s3.DeleteObjectsCommand(input);
  command.middlewareStack.add(
    (next) => (args) => {
      const { headers, body } = args.request as { headers: Record<string, string>; body: string };
      headers['content-md5'] = createHash('md5').update(body).digest('base64');
      return next(args);
    },
    { step: 'build' },
  );
  return command;
}
