/** A small seeded generator (mulberry32), so that every property test and fuzz run can be replayed. */
export class Random {
  private state: number;

  constructor(seed: number) {
    this.state = seed;
  }

  nextInt(limit: number): number {
    this.state = (this.state + 0x6d2b79f5) | 0;
    let mixed = Math.imul(this.state ^ (this.state >>> 15), this.state | 1);
    mixed ^= mixed + Math.imul(mixed ^ (mixed >>> 7), mixed | 61);
    return ((mixed ^ (mixed >>> 14)) >>> 0) % limit;
  }

  nextBoolean(odds: number): boolean {
    return this.nextInt(odds) === 0;
  }

  pick<T>(choices: ArrayLike<T>): T {
    return choices[this.nextInt(choices.length)];
  }

  generateList<T>(maxLength: number, generateItem: (index: number) => T): T[] {
    // `Array.from({ length })` is several times slower, and this is the property tests' hottest function.
    const items: T[] = [];
    for (const length = this.nextInt(maxLength + 1); items.length < length;) items.push(generateItem(items.length));
    return items;
  }

  splitIntoChunks(bytes: Buffer): Buffer[] {
    const maxChunkSize = this.pick([1, 2, 7, 64, 5000, 100_000]);
    const chunks = [];
    for (let start = 0; start < bytes.length; start += chunks[chunks.length - 1].length) {
      chunks.push(bytes.subarray(start, start + 1 + this.nextInt(maxChunkSize)));
    }
    return chunks;
  }

  /** Truncates `bytes`, or changes, inserts or deletes a few of them. */
  mutate(bytes: Buffer): Buffer {
    const offset = this.nextInt(bytes.length + 1);
    if (this.nextBoolean(5)) return bytes.subarray(0, offset);
    const noise = this.generateList(2, () =>
      this.nextBoolean(4) ? this.nextInt(256) : this.pick(Buffer.from('"\\{}[],:0-.e \r\n')),
    );
    const mutated = Buffer.concat([
      bytes.subarray(0, offset),
      Buffer.from(noise),
      bytes.subarray(offset + this.nextInt(3)),
    ]);
    return this.nextBoolean(3) ? this.mutate(mutated) : mutated;
  }
}

export function forEachSeed(count: number, check: (random: Random) => void, firstSeed = 1) {
  for (let seed = firstSeed; seed < firstSeed + count; seed++) {
    try {
      check(new Random(seed));
    } catch (cause) {
      throw new Error(`Seed ${seed} fails: ${(cause as Error).message}`, { cause });
    }
  }
}
