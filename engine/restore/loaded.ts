import type { Staging } from './staging.ts';

/** The row group that stands for a whole part, and the part that stands for a whole table that cannot roll back. */
export const whole = -1;
/** The part whose "row groups" are the parts that raised warnings. */
const warned = -2;

/** What is loaded of one table. A mark commits together with the rows that it stands for. */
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
