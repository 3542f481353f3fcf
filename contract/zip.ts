/** Each entry of one list with the other's at the same index. The other may be longer, but it throws if that is shorter. */
export function zip<One, Other>(ones: readonly One[], others: readonly Other[]): [One, Other][] {
  const rest = others.values();
  return ones.map((one) => {
    const other = rest.next();
    if (other.done) throw new RangeError(`${ones.length} entries cannot be paired with ${others.length}.`);
    return [one, other.value];
  });
}
