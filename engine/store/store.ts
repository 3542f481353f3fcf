export interface StoredObject {
  key: string;
  bytes: number;
  /** In milliseconds since 1970. */
  writtenAt: number;
  /** Changes if the object is written again with other bytes: S3's ETag, or a file's time. */
  tag: string;
}

export interface NewObject {
  key: string;
  chunks: Uint8Array[];
  /** The content's hash in hex, if that is at hand, for a store that can check it on arrival. */
  sha256?: string;
}

export interface Copy {
  from: string;
  to: string;
}

/** A destination. Keys are relative to it and separated by `/`. An object appears whole or not at all. */
export interface Store {
  /** Whether an object's tag changes with its bytes, and not only with a write of them. */
  readonly tagsFollowBytes?: boolean;
  /** `s3://bucket/prefix` or an absolute path. */
  readonly url: string;
  /** Set once a delete has shown that it frees nothing, because the bucket keeps versions. */
  readonly keepsDeleted?: boolean;
  /** Undefined if there is no such object. */
  get(key: string, range?: { start: number; length: number }): Promise<Buffer | undefined>;
  /** `sha256` is the content's hash in hex, if that is at hand, for a store that can check it on arrival. */
  put(key: string, chunks: Uint8Array[], sha256?: string): Promise<void>;
  /** Writes only if there is no such object. False can also mean that a retry met its own first try. */
  putIfAbsent(key: string, bytes: Uint8Array): Promise<boolean>;
  /** Copies without passing the bytes through this process. `to` may already hold them. False if `from` is missing. */
  copy(from: string, to: string): Promise<boolean>;
  /** Makes an object hold this number. False if it holds a greater one, which no call lowers, however late it is. */
  raise(key: string, number: number): Promise<boolean>;

  // The same for many objects, which a directory syncs together. After a failure, any of them may have been written.
  /** Returns each one's tag, if that follows from its bytes. */
  putAll(objects: NewObject[]): Promise<(string | undefined)[]>;
  putAllIfAbsent(objects: NewObject[]): Promise<boolean[]>;
  /** Gives each copy's SHA-256 too, if the store takes one. Undefined for each whose source is missing. */
  copyAll(copies: Copy[]): Promise<({ sha256?: string } | undefined)[]>;

  /** The store's own SHA-256 of an object, in hex, if it keeps one. */
  checksum?(key: string): Promise<string | undefined>;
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

/** For a store that `keepsDeleted`. Versions are their owner's protection, so rangesnap removes none. */
export const versionsNote = ({ url }: Store): string =>
  `The bucket of ${url} keeps versions, so a delete frees no space. Give it a lifecycle rule that expires noncurrent versions.`;
