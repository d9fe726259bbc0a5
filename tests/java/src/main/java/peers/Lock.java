package peers;

/** What the libraries' locks have in common. */
interface Lock {
  /** Waits for the lock. Only a read-write lock tells readers from writers. */
  Release acquire(boolean write) throws Exception;

  /** Ends one hold. */
  interface Release {
    void run() throws Exception;
  }
}
