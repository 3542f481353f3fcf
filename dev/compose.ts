import { execFile } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { parse } from 'yaml';
import type { ServerProcess } from '../workers/server-process.ts';

export const composeFile = fileURLToPath(new URL('../../temporal-dev.yml', import.meta.url));

type ServiceName = 'mysql' | 'temporal' | 's3';
interface Service {
  ports: string[];
  environment: Record<string, string>;
}
type Services = Record<ServiceName, Service> & { mysql: { environment: { MYSQL_ROOT_PASSWORD: string } } };
const { services } = parse(readFileSync(composeFile, 'utf8')) as { services: Services };

/** The host ports of a service, as Compose would resolve `127.0.0.1:${NAME:-default}:port`. */
export function composePorts(service: ServiceName): number[] {
  return services[service].ports.map((mapping) => {
    const [, variable, fallback] = /\$\{(\w+):-(\d+)\}/.exec(mapping) ?? [];
    if (!variable) throw new Error(`The port ${mapping} of ${composeFile} has no variable with a default.`);
    return Number(process.env[variable] ?? fallback);
  });
}

export const rootPassword = services.mysql.environment.MYSQL_ROOT_PASSWORD;
export const s3Credentials = services.s3.environment;

/** Starts one service of the Compose file in a project of its own; `variables` fill in the file's blanks. */
export async function startContainer(service: ServiceName, variables: Record<string, string>): Promise<ServerProcess> {
  const project = ['compose', '--file', composeFile, '--project-name', `rangesnap-${randomUUID().slice(0, 8)}`];
  const compose = async (...args: string[]): Promise<void> => {
    await promisify(execFile)('docker', [...project, ...args], {
      env: { ...process.env, ...variables },
      timeout: 900_000,
    });
  };
  const stop = (): Promise<void> => compose('down', '--volumes', '--timeout', '1');
  await compose('up', '--wait', service).catch(async (error: unknown) => {
    await stop();
    throw error;
  });
  return { stop };
}
