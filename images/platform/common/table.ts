// The exchanges in progress on a link, by their numbers.
//
// A `Map` whose entries come and go keeps replacing its table, and each table points to the next.
// Once one of them is in V8's old space, all that the later ones held survives every quick
// collection, which then takes milliseconds. So only an exchange whose slot is taken goes in one.

/** Numbers rise, so two share a slot only if one outlasts this many others. */
const SLOTS = 512;

export class Table<T extends { readonly number: number }> {
  size = 0;
  readonly #slots = new Array<T | undefined>(SLOTS).fill(undefined);
  readonly #displaced = new Map<number, T>();

  get(number: number): T | undefined {
    const entry = this.#slots[number % SLOTS];
    return entry?.number === number ? entry : this.#displaced.get(number);
  }

  /** Does nothing if it is there already. */
  add(entry: T): void {
    if (this.get(entry.number) !== undefined) return;
    const older = this.#slots[entry.number % SLOTS];
    if (older !== undefined) this.#displaced.set(older.number, older);
    this.#slots[entry.number % SLOTS] = entry;
    this.size++;
  }

  delete(number: number): void {
    if (this.#slots[number % SLOTS]?.number === number) this.#slots[number % SLOTS] = undefined;
    else if (!this.#displaced.delete(number)) return;
    this.size--;
  }

  values(): T[] {
    return [...this.#slots.filter((entry) => entry !== undefined), ...this.#displaced.values()];
  }
}
