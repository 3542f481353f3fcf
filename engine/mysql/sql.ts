import { quoteName, type TableName } from '../../contract/names.ts';

export const quoteTable = ({ database, table }: TableName): string => `${quoteName(database)}.${quoteName(table)}`;

/** Sessions set a sql_mode in which backslashes escape. */
export const quoteText = (text: string): string => `'${text.replace(/[\\']/g, '$&$&').replaceAll('\0', '\\0')}'`;
