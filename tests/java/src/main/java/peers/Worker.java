package peers;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.FieldNamingPolicy;
import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.stream.Stream;
import peers.Request.Job;
import peers.Request.Window;
import peers.Seller.Tally;

/** Answers each line of JSON on standard input with one on standard output, until input ends. */
public final class Worker {
  private static final Gson JSON =
      new GsonBuilder()
          .setFieldNamingPolicy(FieldNamingPolicy.LOWER_CASE_WITH_UNDERSCORES)
          .create();

  private final Clients clients = new Clients();
  private final ExecutorService threads = Executors.newCachedThreadPool();
  private List<Seller> sellers = List.of();
  private Lock.Release held;

  /** Exits by hand, because the libraries' threads would keep the process alive. */
  public static void main(String[] arguments) {
    Worker worker = new Worker();
    try (BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8))) {
      for (String line = input.readLine(); line != null; line = input.readLine()) {
        System.out.println(JSON.toJson(worker.answer(JSON.fromJson(line, Request.class))));
      }
    } catch (Throwable failure) {
      failure.printStackTrace();
      System.exit(1);
    }
    System.exit(0);
  }

  /**
   * For go, the tallies; for settle, the milliseconds spent on compiling so far; otherwise a time,
   * in microseconds since the Unix epoch.
   */
  private Object answer(Request request) throws Exception {
    Job job = request.job();
    switch (request.command()) {
      case "prepare" ->
          sellers = Stream.generate(() -> new Seller(clients, job)).limit(job.threads()).toList();
      case "go" -> {
        return go(request.window());
      }
      case "lock" -> held = clients.lock(job.library(), job.url(), job.name()).acquire(true);
      case "unlock" -> {
        long began = now();
        held.run();
        return began;
      }
      case "settle" -> {
        settle();
        return ManagementFactory.getCompilationMXBean().getTotalCompilationTime();
      }
      case "close" -> clients.close();
      default -> throw new IllegalArgumentException("no command is called " + request.command());
    }
    return now();
  }

  private List<Tally> go(Window window) throws Exception {
    long start = System.nanoTime() + (window.start() - now()) * 1000;
    long end = start + (window.end() - window.start()) * 1000;
    List<Callable<Tally>> runs =
        sellers.stream().<Callable<Tally>>map(seller -> () -> seller.run(start, end)).toList();
    List<Tally> tallies = new ArrayList<>();
    for (Future<Tally> run : threads.invokeAll(runs)) {
      tallies.add(run.get());
    }
    return tallies;
  }

  /** Lets the JIT compiler finish, so that it takes no processor time from the next contender. */
  private static void settle() throws InterruptedException {
    for (int tries = 0; tries < 50; tries++) {
      Duration before = processorTime();
      Thread.sleep(40);
      if (processorTime().minus(before).toMillis() <= 10) {
        return;
      }
    }
  }

  private static Duration processorTime() {
    return ProcessHandle.current().info().totalCpuDuration().orElseThrow();
  }

  private static long now() {
    return ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
  }
}
