import { readFileSync, writeFileSync } from 'node:fs';
import { expect, test } from '@jest/globals';
import { composeFile, composePorts, rootPassword, s3Credentials } from '../../dist/dev/compose.js';
import { programPath } from '../../dist/dev/tools.js';
import { freePorts } from '../../workers/server-process.ts';
import { start, temporal } from '../support/cli.ts';
import { tempDir, until } from '../support/stack.ts';

test('Compose accepts the file, and reads from it the ports and credentials that the native launcher does', async () => {
  const { json } = await start(programPath('docker-compose'), ['--file', composeFile, 'config', '--format', 'json'])
    .done;
  expect(Object.keys(json.services).sort()).toEqual(['mysql', 's3', 'temporal']);
  for (const [name, service] of Object.entries(json.services)) {
    expect(service.ports.map((port) => [port.host_ip, Number(port.published)])).toEqual(
      composePorts(name).map((port) => ['127.0.0.1', port]),
    );
    expect(service).toMatchObject({
      image: expect.stringMatching(/:\d+\.\d+/),
      healthcheck: { test: expect.any(Array) },
    });
  }
  expect(json.services.mysql.environment.MYSQL_ROOT_PASSWORD).toBe(rootPassword);
  expect(json.services.s3.environment).toEqual(s3Credentials);
});

test('the demo queries a snapshot and a mirror, and with --keep prints a start line that works', async () => {
  const [MYSQL_PORT, TEMPORAL_PORT, TEMPORAL_UI_PORT, S3_PORT] = await freePorts(4);
  const demo = start(process.execPath, ['dist/dev/demo.js', '--keep'], {
    env: { MYSQL_PORT, TEMPORAL_PORT, TEMPORAL_UI_PORT, S3_PORT },
  });
  try {
    await until('the demo', () => demo.output.stdout.includes('export ') || demo.child.exitCode !== null, 800_000);
    if (demo.child.exitCode !== null) throw new Error(`The demo exited early: ${(await demo.done).stderr}`);
    const { stdout } = demo.output;
    expect(new Set(stdout.match(/(?<=The live mirror is [\w.]+ behind, at the snapshot )\S+/g)).size).toBeGreaterThan(
      1,
    );
    expect(stdout + demo.output.stderr).toMatch(/s3:\/\/backups\/shop\/\S+: 521,000 rows in \d\d? ranges/);
    expect([...stdout.matchAll(/^[A-Z]{2} +(\d+)/gm)].reduce((sum, [, orders]) => sum + Number(orders), 0)).toBe(
      500_000,
    );
    const [before, after] = [...stdout.matchAll(/lake\/tables\/shop\/orders: (\d+) paid/g)].map(([, paid]) =>
      Number(paid),
    );
    expect([after - before, stdout.includes('after reading 1,000 rows')]).toEqual([1000, true]);
    expect([...stdout.matchAll(/revenue ([\d.]+); the view has \1$/gm)]).toHaveLength(2);
    expect(stdout).toMatch(/12 partitions, of which this run computed 12[^]*computed 1\./);
    expect((await fetch(/http:\S+/.exec(stdout)[0])).status).toBe(200);

    expect((await start('sh', ['-c', /^.* workflow start .*$/m.exec(stdout)[0]]).done).code).toBe(0);
    const address = ['--address', `127.0.0.1:${TEMPORAL_PORT}`];
    expect(
      (await temporal(['workflow', 'result', '--workflow-id', 'shop', ...address, '-o', 'json'])).json.result.rows,
    ).toBe(521_000);
  } finally {
    demo.child.kill('SIGINT');
  }
  expect((await demo.done).code).toBe(0);
  await expect(fetch(`http://127.0.0.1:${S3_PORT}`)).rejects.toThrow();
});

/** Runs a script on a machine that seems to have only the programs in `bin`, and no tools folder. */
function onBareMachine(bin, script) {
  const prelude = `import fs from 'node:fs'; import { syncBuiltinESMExports } from 'node:module';
    const { accessSync } = fs;
    fs.accessSync = (path, mode) => accessSync(path.replace('.tools', 'none'), mode);
    syncBuiltinESMExports();`;
  return start(process.execPath, ['--input-type=module', '--eval', prelude + script], { env: { PATH: bin } }).done;
}

test('with no servers, no conda and no Docker, one message says what to install', async () => {
  const { code, stderr } = await onBareMachine(tempDir(), "await import('./dist/dev/demo.js')");
  expect(code).toBe(1);
  expect(stderr).toMatch(/\nerror: mysqld, temporal, weed not found\. Install micromamba .* or start Docker.*\n$/);
});

test('with Docker alone, a server is started from the Compose file and taken down again', async () => {
  const bin = tempDir();
  writeFileSync(`${bin}/docker`, `#!/bin/sh\necho "$MYSQL_PORT $*" >> ${bin}/calls\n`, { mode: 0o755 });
  const script = `(await import('./dist/dev/tools.js')).ensureServers();
    await (await (await import('./dist/dev/mysql-server.js')).startMysql({ folder: '', port: 4242 })).stop()`;
  expect((await onBareMachine(bin, script)).code).toBe(0);
  const project = `4242 compose --file ${composeFile} --project-name rangesnap-\\w+`;
  expect(readFileSync(`${bin}/calls`, 'utf8')).toMatch(
    new RegExp(`^ info\\n${project} up --wait mysql\\n${project} down `),
  );
});
