export default async function stop() {
  await globalThis.stack?.stop();
}
