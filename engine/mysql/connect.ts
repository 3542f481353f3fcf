import { once } from 'node:events';
import { checkServerIdentity, type TLSSocket } from 'node:tls';
import mysql, { type Connection } from 'mysql2';
import type { Endpoint } from './endpoint.ts';
import { describeError, type RawError } from './errors.ts';
import { iamToken } from './iam-token.ts';
import { clientFlags, openSocket, socketOf } from './wire.ts';

async function handshake(endpoint: Endpoint, secure: boolean, signal?: AbortSignal): Promise<Connection> {
  const { host, port, socket, user, sslMode, iamRegion } = endpoint;
  const password = iamRegion ? await iamToken(endpoint, iamRegion, signal) : endpoint.password;
  const verifyIdentity = sslMode === 'VERIFY_IDENTITY';
  const connection = mysql.createConnection({
    ...{ host, user, password, stream: openSocket(socket ? { path: socket } : { host, port }) },
    ssl: secure ? { ...endpoint.ssl, rejectUnauthorized: sslMode.startsWith('VERIFY'), verifyIdentity } : undefined,
    // On loopback nobody stands in between to swap the key.
    allowPublicKeyRetrieval: endpoint.getServerPublicKey || /^(localhost|127(\.\d+){3}|::1)$/.test(host),
    // IAM, PAM and LDAP logins send the password as it is.
    enableCleartextPlugin: secure || socket !== undefined,
    charset: 'UTF8MB4_GENERAL_CI',
    connectTimeout: 10_000,
    flags: endpoint.role === 'target' ? clientFlags : [...clientFlags, '-LOCAL_FILES'],
    disableEval: true,
    rowsAsArray: true,
    typeCast: (field) => field.buffer(),
  });
  // Whoever is waiting on the connection hears of its errors; without a listener they would end the process.
  connection.on('error', () => {});
  // mysql2 gives TLS no host when it is an IP address. Node would then check the certificate against `localhost`,
  // unless the socket remembers another, and this check is the one that comes before the password is sent.
  Object.assign(socketOf(connection), { _host: host });
  try {
    await once(connection, 'connect', { signal });
    if (verifyIdentity) {
      // Again, because that field of a socket is not documented.
      const mismatch = checkServerIdentity(host, (socketOf(connection) as TLSSocket).getPeerCertificate());
      if (mismatch) throw Object.assign(mismatch, { code: 'HANDSHAKE_SSL_ERROR' });
    }
    return connection;
  } catch (error) {
    socketOf(connection).destroy();
    throw error;
  }
}

/** Connects and logs in, with TLS as the mysql client would use it. */
export async function connect(endpoint: Endpoint, signal?: AbortSignal): Promise<Connection> {
  const mayBePlain = endpoint.sslMode === 'PREFERRED';
  try {
    const secure = endpoint.sslMode !== 'DISABLED' && !(mayBePlain && endpoint.socket);
    return await handshake(endpoint, secure, signal).catch((error: RawError & Error) => {
      if (mayBePlain && error.code === 'HANDSHAKE_NO_SSL_SUPPORT') return handshake(endpoint, false, signal);
      throw error;
    });
  } catch (error) {
    signal?.throwIfAborted();
    throw describeError(error as RawError, endpoint);
  }
}
