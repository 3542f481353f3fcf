/** The limits of one run. They keep the parent workflow's state far below Temporal's limit of 2 MB for a payload. */
export const limits = {
  tables: 50_000,
  /** The one range of a small table does not count, because many such tables share a job. */
  ranges: 50_000,
  /** The most connections. Each can be a child workflow, and Temporal advises having fewer than 500 pending at once. */
  parallel: 256,
  /** The most characters in an input's JSON, not counting its views. */
  inputLength: 20_000,
  /** The most characters in the JSON of an input's materialized views. */
  viewsLength: 200_000,
  views: 100,
  /** The most partitions of one materialized view. */
  partitions: 20_000,
};

/** The most names in a list of a snapshot's result. */
export const namesInResult = 100;
