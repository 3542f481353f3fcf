export interface StoredObject {
  key: string;
  bytes: number;
  /** In milliseconds since 1970. */
  writtenAt: number;
}

/** A destination. Keys are relative to it and separated by `/`. An object appears whole or not at all. */
export interface Store {
  /** `s3://bucket/prefix` or an absolute path. */
  readonly url: string;
  /** Undefined if there is no such object. */
  get(key: string, range?: { start: number; length: number }): Promise<Buffer | undefined>;
  /** `sha256` is the content's hash in hex, for a store that can check it on arrival. */
  put(key: string, chunks: Uint8Array[], sha256?: string): Promise<void>;
  /** Writes only if there is no such object. False can also mean that a retry met its own first try. */
  putIfAbsent(key: string, bytes: Uint8Array): Promise<boolean>;
  /** Copies without passing the bytes through this process. `to` may already hold them. False if `from` is missing. */
  copy(from: string, to: string): Promise<boolean>;
  /** Every object under a folder, in no particular order. */
  list(folder: string): Promise<StoredObject[]>;
  /** The names of the folders directly in a folder, or with '' in the destination itself. Some may be empty. */
  folders(folder: string): Promise<string[]>;
  /** Removes a folder with everything under it. */
  remove(folder: string): Promise<void>;
  /** Removes these objects, and the folders that this empties. */
  delete(keys: string[]): Promise<void>;
}

/** How many requests one activity has in flight. */
export const storeConcurrency = 16;
