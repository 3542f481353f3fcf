/** What one run may hold. They keep the parent workflow's state, which has an entry for each, far below Temporal's 2 MB. */
export const limits = {
  tables: 30_000,
  ranges: 50_000,
  /** Temporal advises keeping pending children under 500. */
  parallel: 256,
  /** Characters of JSON, and those of its views besides. */
  inputLength: 20_000,
  viewsLength: 200_000,
  views: 100,
  /** Of one view. */
  partitions: 20_000,
};

/** The most names in a list of a snapshot's result. */
export const namesInResult = 100;
