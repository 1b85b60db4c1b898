// Accounts for and frees the memory of request bodies.

import type { IncomingMessage } from "node:http";

// A request above `LARGE_REQUEST_BYTES` may fill only this fraction of the budget. The rest is kept for smaller ones.
const LARGE_REQUEST_BUDGET_RATIO = 0.75;
const LARGE_REQUEST_BYTES = 8 * 2 ** 20;
const MIN_FREED_CHUNK_BYTES = 16 * 1024;

/** The part of the `MemoryBudget` that is reserved for one request. */
export interface MemoryReservation {
  /** Grows the reservation to `totalBytes`. Returns `false` if the budget does not allow that. */
  readonly growTo: (totalBytes: number) => boolean;
  /** Reduces the reservation to at most `totalBytes`. */
  readonly shrinkTo: (totalBytes: number) => void;
  readonly release: () => void;
}

/** Limits the total memory of all buffered request bodies and their compressed copies. */
export class MemoryBudget {
  #totalReservedBytes = 0;

  createReservation(budgetBytes: number): MemoryReservation {
    let reservedBytes = 0;
    const shrinkTo = (totalBytes: number): void => {
      const releasedBytes = Math.max(reservedBytes - totalBytes, 0);
      this.#totalReservedBytes -= releasedBytes;
      reservedBytes -= releasedBytes;
    };
    return {
      growTo: (totalBytes) => {
        if (totalBytes <= reservedBytes) return true;
        const otherRequestBytes = this.#totalReservedBytes - reservedBytes;
        const maxBytes = totalBytes > LARGE_REQUEST_BYTES ? LARGE_REQUEST_BUDGET_RATIO * budgetBytes : budgetBytes;
        if (otherRequestBytes > 0 && otherRequestBytes + totalBytes > maxBytes) return false;
        this.#totalReservedBytes = otherRequestBytes + totalBytes;
        reservedBytes = totalBytes;
        return true;
      },
      shrinkTo,
      release: () => shrinkTo(0),
    };
  }
}

/** Returns the chunk's `ArrayBuffer` if the chunk spans all of it and is large enough to be worth freeing. */
const getExclusiveBuffer = ({ buffer, byteLength }: Buffer): ArrayBuffer[] =>
  byteLength >= MIN_FREED_CHUNK_BYTES && byteLength === buffer.byteLength && buffer instanceof ArrayBuffer
    ? [buffer]
    : [];

export const freeChunks = (chunks: ReadonlyArray<Buffer>): void => {
  try {
    for (const buffer of chunks.flatMap(getExclusiveBuffer)) buffer.transfer(0);
  } catch {
    // The garbage collector frees the buffers that Node does not allow to be detached.
  }
};

/**
 * Frees the `chunks` of a request body once `upstreamResponse` has started. If left to the garbage collector, large
 * bodies trigger a full collection every few requests, which increases both latency and peak memory.
 */
export const freeChunksIfSent = (chunks: ReadonlyArray<Buffer>, upstreamResponse: IncomingMessage): void => {
  // A backend may respond before the upload ends. The kernel then still reads from `chunks`, so they must stay valid.
  if (upstreamResponse.socket?.writableLength === 0) setImmediate(freeChunks, chunks);
};
