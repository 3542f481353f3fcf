export default async function stop() {
  for (const started of globalThis.started.reverse()) await started.stop();
}
