import { createHash, randomBytes } from 'node:crypto';
import { beforeEach, describe, expect, test } from '@jest/globals';
import { openStore } from '../../engine/store/destination.ts';
import { s3Prefix, tempDir } from '../support/stack.ts';

const text = (value) => Buffer.from(value);

describe.each([
  ['a directory', () => `${tempDir()}/not yet made`],
  ['S3', () => `${s3Prefix()}/with space+é`],
])('%s', (_, destination) => {
  let store;
  const keys = async (folder) => (await store.list(folder)).map(({ key }) => key).sort();
  beforeEach(async () => void (store = await openStore(destination())));

  test('gives back what was put, whole or in part', async () => {
    const chunks = Array.from({ length: 2000 }, () => randomBytes(1000));
    const whole = Buffer.concat(chunks);
    await store.put('a/@2f/b', chunks, createHash('sha256').update(whole).digest('hex'));
    expect((await store.get('a/@2f/b')).equals(whole)).toBe(true);
    expect(await store.get('a/@2f/b', { start: 999, length: 3 })).toEqual(whole.subarray(999, 1002));
    expect(await store.get('a/@2f/b', { start: whole.length - 2, length: 9 })).toEqual(whole.subarray(-2));
    const writtenAt = expect.closeTo(Date.now(), -5);
    expect(await store.list('a')).toEqual([
      { key: 'a/@2f/b', bytes: whole.length, writtenAt, tag: expect.stringMatching(/./) },
    ]);
  });

  test('deletes the objects that it is given, missing or not, and no other', async () => {
    for (const key of ['a/b/1', 'a/b/2', 'a/c/1']) await store.put(key, [text('x')]);
    await store.delete(['a/b/1', 'a/c/1', 'a/d/1']);
    expect(await keys('a')).toEqual(['a/b/2']);
  });

  test('says that what was never put is missing', async () => {
    expect(await store.get('a/b')).toBeUndefined();
    expect(await store.get('a/b', { start: 0, length: 1 })).toBeUndefined();
    expect(await store.list('a')).toEqual([]);
    expect(await store.copy('a/b', 'a/c')).toBe(false);
    await store.remove('a');
  });

  test('lets exactly one of many conditional writes win', async () => {
    const won = await Promise.all(Array.from({ length: 12 }, (_, n) => store.putIfAbsent('a/receipt', text(`${n}`))));
    expect(won.filter(Boolean)).toHaveLength(1);
    expect(String(await store.get('a/receipt'))).toBe(`${won.indexOf(true)}`);
  });

  test('copies, also twice, and the copy outlives its source', async () => {
    await store.put('from/x', [text('bytes')]);
    expect([await store.copy('from/x', 'to/@20/x'), await store.copy('from/x', 'to/@20/x')]).toEqual([true, true]);
    await store.remove('from');
    expect(String(await store.get('to/@20/x'))).toBe('bytes');
  });

  test('writes and copies many objects at once, and answers for each', async () => {
    const numbers = Array.from({ length: 140 }, (_, n) => n);
    const objects = (some, mark) => some.map((n) => ({ key: `a/${n % 70}/${n}`, chunks: [text(mark), text(`${n}`)] }));
    const isEven = (n) => n % 2 === 0;
    const tags = await store.putAll(objects(numbers.filter(isEven), 'first '));
    const listed = new Map((await store.list('a')).map(({ key, tag }) => [key, store.tagsFollowBytes && tag]));
    expect(tags).toEqual(objects(numbers.filter(isEven), '').map(({ key }) => listed.get(key)));

    const copies = objects(numbers, '').map(({ key }) => ({ from: key, to: `b/${key}` }));
    expect((await store.copyAll(copies)).map(Boolean)).toEqual(numbers.map(isEven));
    expect(await store.putAllIfAbsent(objects(numbers, 'second '))).toEqual(numbers.map((n) => !isEven(n)));
    const read = async (key) => String(await store.get(key));
    expect(await Promise.all(['a/68/138', 'a/69/139', 'b/a/68/138'].map(read))).toEqual([
      'first 138',
      'second 139',
      'first 138',
    ]);
    expect([(await keys('a')).length, (await keys('b')).length, await keys('_work')]).toEqual([140, 70, []]);
  });

  test('lists and removes a folder of over 1,000 objects, and leaves its look-alike', async () => {
    const many = Array.from({ length: 1010 }, (_, n) => `a/${n % 3}/${n}`);
    for (let start = 0; start < many.length; start += 50) {
      await Promise.all(many.slice(start, start + 50).map((key) => store.put(key, [text('x')])));
    }
    await store.put('ab/kept', [text('x')]);
    expect(await keys('a')).toEqual(many.sort());
    expect([(await store.folders('')).filter((name) => name !== '_work'), await store.folders('a')]).toEqual([
      ['a', 'ab'],
      ['0', '1', '2'],
    ]);
    await store.remove('a');
    expect([await keys('a'), await keys('ab')]).toEqual([[], ['ab/kept']]);
  });
});
