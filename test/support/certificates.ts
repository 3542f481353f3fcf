import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { tempDir } from './stack.ts';

function certificate(name, args) {
  const folder = tempDir();
  const files = { cert: join(folder, 'cert.pem'), key: join(folder, 'key.pem') };
  const request = ['req', '-x509', '-nodes', '-days', '2', '-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256'];
  execFileSync('openssl', [...request, '-subj', `/CN=${name}`, '-keyout', files.key, '-out', files.cert, ...args], {
    stdio: 'pipe',
  });
  return files;
}

/** A new certificate authority. `issue` takes subject alternative names such as `DNS:localhost,IP:127.0.0.1`. */
export function authority() {
  const { cert, key } = certificate('authority', []);
  const extensions = (names) => ['-addext', 'basicConstraints=CA:FALSE', '-addext', `subjectAltName=${names}`];
  return { cert, issue: (names) => certificate('leaf', ['-CA', cert, '-CAkey', key, ...extensions(names)]) };
}
