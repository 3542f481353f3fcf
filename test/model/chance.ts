import { createHash } from 'node:crypto';

/** Seeded draws. Each purpose has its own stream, so that a race in one does not shift the others. */
export function chanceFor(seed, purpose) {
  let [block, at] = [Buffer.from(`${seed} ${purpose}`), Infinity];
  const fraction = () => {
    if (at >= 64) [block, at] = [createHash('sha512').update(block).digest(), 0];
    return block.readUInt32LE((at += 4) - 4) / 2 ** 32;
  };
  const below = (limit) => Math.floor(fraction() * limit);
  const pick = (list) => list[below(list.length)];
  return {
    below,
    pick,
    odds: (likelihood) => fraction() < likelihood,
    /** Each choice is a weight and a value. */
    weighted: (choices) => pick(choices.flatMap(([weight, value]) => Array(Number(weight)).fill(value))),
    shuffled(list) {
      const left = [...list];
      return list.map(() => left.splice(below(left.length), 1)[0]);
    },
  };
}
