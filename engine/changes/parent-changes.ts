import type { RowsKind } from '../binlog/events.ts';
import { absent, isNull, type Image, type RowImages } from '../binlog/row-images.ts';
import type { LoggedColumn } from '../binlog/table-map.ts';
import type { Removal } from '../run/receipts.ts';
import { follows, movesKey, type Referenced, type Watched } from './cascade-graph.ts';
import { LinkValues } from './link-values.ts';
import { isInDoubt, keyIn, readersFor, type ColumnReader } from './logged-row.ts';

/** Whoever follows cascades by value. Each value is spelled as a key is. */
export interface ValueMarks {
  /** A row that had this value was deleted, or has another now. */
  gone(list: number, value: string): void;
  /** That other value, if it cascades into a key. */
  arrived(list: number, value: string): void;
  /** A row with this value is new, or has another parent now. Unset if the log does not tell the value. */
  placed(list: number, value: string | undefined): void;
}

/** What one event did to a list of referenced columns. */
export interface Fired<Marked> {
  list: Referenced<Marked>;
  removal: Removal;
  /** Whether each value that it removed was marked. */
  isKnown: boolean;
}

/** Finds what happens to one list of referenced columns, in the row events under one table map. */
export class ParentChanges<Marked extends Watched> {
  private readonly readers?: ColumnReader[];
  private readonly values?: LinkValues;
  private readonly isVersioned: boolean;
  private readonly movesKeys: boolean;
  /** For the event at hand. */
  private event: { removal?: Removal; marks?: ValueMarks; hasFired?: boolean; isBlurred?: boolean } = {};

  constructor(
    private readonly list: Referenced<Marked>,
    columns: LoggedColumn[] | undefined,
  ) {
    this.readers = list.columns && readersFor(list.columns, list.ordinals, columns);
    this.values = list.columns && new LinkValues(list.columns);
    this.isVersioned = list.edges.some((edge) => edge.isVersioned);
    this.movesKeys = list.edges.some(
      (edge) => follows(edge, 'changed') && movesKey({ edge, removal: 'changed', isLogged: true }),
    );
  }

  /** Begins an event, and says whether its rows matter. With `isLogged`, the log has the rows that it cascaded to. */
  begin({ change }: RowsKind, isLogged: boolean, marks: ValueMarks | undefined): boolean {
    const { edges, inlets } = this.list;
    const removal = change === 'delete' ? 'deleted' : 'changed';
    const cascades =
      change !== 'insert' && !isLogged && (this.isVersioned || edges.some((edge) => follows(edge, removal)));
    // With no child left to follow, a DDL may have put a hidden column in their place.
    const isWanted = edges.some(({ to }) => to?.floor);
    this.event = { removal: cascades ? removal : undefined, marks: isWanted ? marks : undefined };
    return cascades || (change !== 'delete' && inlets !== undefined && this.event.marks !== undefined);
  }

  readRow(images: RowImages, kind: RowsKind, data: Buffer): void {
    const { list, event } = this;
    const mayChange = (ordinal: number): boolean =>
      isInDoubt(images, kind, ordinal) || images.hasChanged(data, ordinal);
    const isReplaced = kind.change !== 'update' || this.isVersioned || list.ordinals.some(mayChange);
    if (event.removal && isReplaced) {
      const value = this.valueIn(data, images.before);
      event.hasFired ||= value !== null;
      if (value === undefined) event.isBlurred = true;
      else if (value !== null) event.marks?.gone(list.number, value);
      const arrived = this.movesKeys && kind.change === 'update' ? this.newValueIn(images, kind, data) : null;
      if (arrived === undefined) event.isBlurred = true;
      else if (arrived !== null) event.marks?.arrived(list.number, arrived);
    }
    if (!event.marks || !list.inlets || kind.change === 'delete' || !(isReplaced || list.inlets.some(mayChange)))
      return;
    const value = this.newValueIn(images, kind, data);
    if (value !== null) event.marks.placed(list.number, value);
  }

  /** For an event whose rows cannot be decoded. */
  lose(): void {
    Object.assign(this.event, { hasFired: true, isBlurred: true });
    this.event.marks?.placed(this.list.number, undefined);
  }

  end(): Fired<Marked>[] {
    const { list } = this;
    const { removal, hasFired, isBlurred } = this.event;
    if (!removal || !hasFired) return [];
    // MariaDB logs a delete from a system-versioned table as an update.
    const removals: Removal[] = this.isVersioned ? ['deleted', 'changed'] : [removal];
    return removals.map((one) => ({ list, removal: one, isKnown: !isBlurred }));
  }

  private newValueIn(images: RowImages, kind: RowsKind, data: Buffer): string | null | undefined {
    if (this.list.ordinals.some((ordinal) => isInDoubt(images, kind, ordinal))) return undefined;
    return this.valueIn(data, images.after, kind.change === 'update' ? images.before : images.after);
  }

  /** Null if a column is NULL, which nothing references. Undefined if the image lacks it, or it cannot be matched. */
  private valueIn(data: Buffer, image: Image, earlier = image): string | null | undefined {
    const { readers, values } = this;
    if (!readers || !values) return undefined;
    const value = keyIn(readers, data, image, earlier);
    if (value !== undefined)
      return values.isInteger || values.fold(values.fromLine(value)) !== undefined ? value : undefined;
    const hasNull = readers.some(
      ({ ordinal }) => (image.starts[ordinal] === absent ? earlier : image).starts[ordinal] === isNull,
    );
    return hasNull ? null : undefined;
  }
}
