const translate = (text) =>
  text
    .replace('max_execution_time=5', 'max_statement_time=0.005')
    .replace('cte_max_recursion_depth', 'max_recursive_iterations');

/** MariaDB has other names for two of the cases' settings. */
export const forMariadb = (one) => ({ ...one, setup: translate(one.setup), globals: one.globals.map(translate) });
