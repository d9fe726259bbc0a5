package peers;

import static java.nio.charset.StandardCharsets.US_ASCII;

import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import org.redisson.api.RAtomicLong;
import org.redisson.api.RBucket;
import org.redisson.api.RedissonClient;
import org.redisson.client.codec.ByteArrayCodec;
import peers.Request.Job;
import peers.Request.Work;

/** One thread's share of a job. */
final class Seller {
  /** The stock's value begins with this many decimal digits; anything after them is padding. */
  private static final int DIGITS = 10;

  private final Clients clients;
  private final Job job;
  private final Lock lock;
  private final RBucket<byte[]> stock;
  private final RAtomicLong holders;
  private final String ownPrefix = UUID.randomUUID() + "-";
  private final Tally tally = new Tally();

  /** What a thread did. Times are in nanoseconds. */
  static final class Tally {
    long inWindow;
    long sold;
    long worstWait;
    final List<Long> durations = new ArrayList<>();
  }

  Seller(Clients clients, Job job) {
    this.clients = clients;
    this.job = job;
    lock = clients.lock(job.library(), job.url(), job.name());
    RedissonClient store = clients.redisson(job.stockUrl());
    stock = store.getBucket(job.name() + "-stock", ByteArrayCodec.INSTANCE);
    holders = store.getAtomicLong(job.name() + "-holders");
  }

  /** Does one operation at {@code start}, and more until {@code end}, both as System.nanoTime. */
  Tally run(long start, long end) throws Exception {
    TimeUnit.NANOSECONDS.sleep(start - System.nanoTime());
    while (true) {
      long began = System.nanoTime();
      boolean write = job.work() != Work.MostlyRead || ThreadLocalRandom.current().nextInt(20) == 0;
      Lock.Release release = nextLock().acquire(write);
      tally.worstWait = Math.max(tally.worstWait, System.nanoTime() - began);
      work(write);
      release.run();
      long ended = System.nanoTime();
      tally.durations.add(ended - began);
      if (ended - end > 0) {
        return tally;
      }
      tally.inWindow++;
    }
  }

  private Lock nextLock() {
    return job.work() == Work.NewNames
        ? clients.lock(job.library(), job.url(), ownPrefix + tally.inWindow)
        : lock;
  }

  private void work(boolean write) {
    switch (job.work()) {
      case Nothing, NewNames -> {}
      case Sell, MostlyRead -> {
        byte[] value = stock.get();
        if (write) {
          sell(value);
        }
      }
      case CountHolders -> {
        long count = holders.incrementAndGet();
        if (count > Clients.PERMITS) {
          throw new IllegalStateException(count + " holders at once");
        }
        holders.decrementAndGet();
      }
    }
  }

  private void sell(byte[] value) {
    long left = Long.parseLong(new String(value, 0, DIGITS, US_ASCII));
    if (left > 0) {
      String digits = Long.toString(left - 1);
      byte[] padded = ("0".repeat(DIGITS - digits.length()) + digits).getBytes(US_ASCII);
      System.arraycopy(padded, 0, value, 0, DIGITS);
      stock.set(value);
      tally.sold++;
    }
  }
}
