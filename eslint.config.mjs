import js from '@eslint/js';
import globals from 'globals';
import ts from 'typescript-eslint';

const layers = ['cli', 'workers', 'activities', 'engine', 'contract'];

const folders = (names, message, options) => ({ regex: `^(\\.\\./)+(${names.join('|')})/`, message, ...options });
const noTemporal = { regex: '^@temporalio/', message: 'The engine and the contract know nothing of Temporal.' };
const noNode = { regex: '^node:', message: 'Workflows and the contract are pure.' };
const restrict = (folder, patterns) => ({
  files: [`${folder}/**/*.ts`],
  rules: { '@typescript-eslint/no-restricted-imports': ['error', { patterns }] },
});

export const importConfig = [
  ts.configs.base,
  ...layers.map((layer, depth) =>
    restrict(layer, [
      folders([...layers.slice(0, depth), 'dev', 'bench', 'test'], `Imports point one way: ${layers.join(' → ')}.`),
      folders(['workflows'], 'Workflows run only from their bundle.', { allowTypeImports: true }),
      ...(layer === 'engine' || layer === 'contract' ? [noTemporal] : []),
      ...(layer === 'contract' ? [noNode] : []),
    ]),
  ),
  restrict('workflows', [
    folders(['cli', 'workers', 'engine', 'dev', 'bench', 'test'], 'Workflows import only the contract.'),
    folders(['activities'], "Workflows import only the activities' types.", { allowTypeImports: true }),
    noNode,
  ]),
];

export default ts.config(
  { ignores: ['dist', '.tools'] },
  js.configs.recommended,
  ts.configs.recommended,
  {
    languageOptions: { globals: globals.node },
    rules: { '@typescript-eslint/no-unused-vars': ['error', { argsIgnorePattern: '^_' }] },
  },
  {
    files: ['**/*.ts'],
    ignores: ['test/**'],
    extends: [ts.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname } },
    rules: { '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }] },
  },
  // There a cast converts a number.
  { files: ['engine/columns/assembly/*.ts'], rules: { '@typescript-eslint/no-unnecessary-type-assertion': 'off' } },
  importConfig,
);
