const translate = (text) =>
  text
    .replace('max_execution_time=5', 'max_statement_time=0.005')
    .replace('cte_max_recursion_depth', 'max_recursive_iterations')
    .replace(/^SET SESSION binlog_(transaction_compression|row_value_options).*/gm, '');

/** MariaDB has other names for two of the cases' settings, and lacks two. */
export const forMariadb = (one) => ({
  ...one,
  setup: translate(one.setup),
  changes: one.changes && translate(one.changes),
  globals: one.globals.map(translate),
});
