import { usageError } from '../contract/errors.ts';
import { printable } from '../contract/names.ts';

export interface TemporalConfig {
  namespace: string;
  connection: {
    address: string;
    apiKey?: string;
    tls?: boolean | object | null;
    metadata?: Record<string, string | Buffer>;
  };
}

/** How to reach Temporal, by its standard variables and profile file, as its own CLI reads them. */
export async function temporalConfig(): Promise<TemporalConfig> {
  const { loadClientConnectConfig } = await import('@temporalio/envconfig');
  try {
    const { namespace = 'default', connectionOptions } = loadClientConnectConfig();
    return { namespace, connection: { ...connectionOptions, address: connectionOptions.address ?? '127.0.0.1:7233' } };
  } catch (error) {
    const problem = printable((error as Error).message.split('\n')[0]!);
    throw usageError(`Temporal's settings cannot be read: ${problem}. Check the TEMPORAL_* variables.`);
  }
}

export function unreachable({ connection }: TemporalConfig): Error {
  return usageError(
    `Cannot reach Temporal at ${printable(connection.address)}. ` +
      'Check that it is up, and TEMPORAL_ADDRESS, TEMPORAL_TLS* and TEMPORAL_API_KEY.',
  );
}
