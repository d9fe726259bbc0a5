package peers;

/**
 * One line of input. Each command reads only its own fields.
 *
 * @param command prepare, go, lock, unlock, settle or close
 * @param job what to prepare or lock
 * @param window when to go
 */
record Request(String command, Job job, Window window) {
  /**
   * A lock, and what the threads do with it.
   *
   * @param library the kind of lock, as {@link Clients#lock} knows them
   * @param url the lock's servers, written as distmutex takes them
   * @param stockUrl the plain Redis server that keeps the stock
   * @param name the lock's name; the stock is at the key {@code <name>-stock}
   */
  record Job(String library, String url, String stockUrl, String name, Work work, int threads) {}

  /** The time to work in, in microseconds since the Unix epoch. */
  record Window(long start, long end) {}

  /** What one operation is. The benchmark's Rust workers do the same. */
  enum Work {
    /** Lock and unlock. */
    Nothing,
    /** Lock and unlock a name that was never used. */
    NewNames,
    /** Read the stock and write it back less one. */
    Sell,
    /** Read the stock 19 times in 20, and sell otherwise. */
    MostlyRead,
    /** Count the holders of a semaphore up and down. */
    CountHolders
  }
}
