export const sum = (numbers: number[]): number => numbers.reduce((total, number) => total + number, 0);

export const sumOf = <Field extends string>(items: Record<Field, number>[], field: Field): number =>
  items.reduce((total, item) => total + item[field], 0);

export const rowsIn = (items: { rows: number }[]): number => sumOf(items, 'rows');
