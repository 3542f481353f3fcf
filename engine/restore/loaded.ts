import type { Staging } from './staging.ts';

/**
 * A special number in the `loaded` table. As a row group it means that the whole part is loaded. As a part it means
 * that a whole table without transactions is loaded.
 */
export const whole = -1;
/**
 * A special part number in the `loaded` table. Its rows list, in the `row_group` column, the parts that raised
 * warnings.
 */
const warned = -2;

/** Returns the numbers of those of these tables that have any mark. */
export async function markedTables({ session, loaded }: Staging, tableNumbers: number[]): Promise<Set<number>> {
  const rows = await session.query(`SELECT DISTINCT tbl FROM ${loaded} WHERE tbl IN (${tableNumbers.join()})`);
  return new Set(rows.flat().map(Number));
}

/**
 * Records which row groups of one table are loaded, in the staging database's `loaded` table. A mark commits together
 * with the rows that it stands for.
 */
export class Loaded {
  constructor(
    private readonly staging: Staging,
    private readonly tableNumber: number,
  ) {}

  async groupsOf(part: number): Promise<Set<number>> {
    return new Set(await this.select('row_group', `part = ${part}`));
  }

  async hasAll(parts: number[]): Promise<boolean> {
    return (await this.select('part', `row_group = ${whole} AND part IN (${parts.join()})`)).length === parts.length;
  }

  async hasWarned(): Promise<boolean> {
    return (await this.groupsOf(warned)).size > 0;
  }

  async mark(part: number, group: number): Promise<void> {
    const { session, loaded } = this.staging;
    await session.query(`INSERT INTO ${loaded} VALUES (${this.tableNumber}, ${part}, ${group})`);
  }

  async markWarned(part: number): Promise<void> {
    const { session, loaded } = this.staging;
    await session.query(`INSERT IGNORE INTO ${loaded} VALUES (${this.tableNumber}, ${warned}, ${part})`);
  }

  private async select(column: string, where: string): Promise<number[]> {
    const { session, loaded } = this.staging;
    const rows = await session.query(`SELECT ${column} FROM ${loaded} WHERE tbl = ${this.tableNumber} AND ${where}`);
    return rows.flat().map(Number);
  }
}
