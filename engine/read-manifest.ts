import { verificationError, permanentError } from '../contract/errors.ts';
import { formatVersion, manifest, type Manifest } from '../contract/manifest.ts';
import { snapshotKeys } from './store/layout.ts';
import type { Store } from './store/store.ts';

function parseJson(bytes: Buffer): unknown {
  try {
    return JSON.parse(bytes.toString());
  } catch {
    return undefined;
  }
}

/** Undefined if the snapshot does not exist. */
export async function readManifest(store: Store, id: string): Promise<Manifest | undefined> {
  const key = snapshotKeys.manifest(id);
  const bytes = await store.get(key);
  if (!bytes) return undefined;
  const json = parseJson(bytes);
  const version = (json as Partial<Manifest> | undefined)?.formatVersion;
  if (typeof version === 'number' && version > formatVersion) {
    throw permanentError(`${store.url}/${id} has format version ${version}. Upgrade rangesnap to read it.`);
  }
  const parsed = manifest.safeParse(json);
  if (parsed.success) return parsed.data;
  const field = parsed.error.issues[0]!.path.join('.');
  throw verificationError(`${store.url}/${key} is damaged: ${field ? `its ${field} is wrong` : 'it is not JSON'}.`);
}
