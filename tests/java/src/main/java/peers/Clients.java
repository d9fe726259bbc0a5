package peers;

import java.net.URI;
import java.util.Arrays;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.ExponentialBackoffRetry;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.KeeperException;
import org.redisson.Redisson;
import org.redisson.api.RLock;
import org.redisson.api.RPermitExpirableSemaphore;
import org.redisson.api.RReadWriteLock;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

/** One Redisson or Curator client for each URL, with the library's default settings. */
final class Clients {
  static final int PERMITS = 4;
  private static final int PERMIT_LEASE_SECONDS = 30;

  private final Map<String, RedissonClient> redissons = new ConcurrentHashMap<>();
  private final Map<String, CuratorFramework> curators = new ConcurrentHashMap<>();

  Lock lock(String library, String url, String name) {
    return switch (library) {
      case "Redisson" -> mutex(redisson(url).getLock(name));
      case "RedissonFair" -> mutex(redisson(url).getFairLock(name));
      case "RedissonRw" -> readWrite(redisson(url).getReadWriteLock(name));
      case "RedissonSemaphore" -> semaphore(redisson(url).getPermitExpirableSemaphore(name));
      case "Curator" -> queued(new InterProcessMutex(curator(url), path(url, name)));
      case "CreateAndRetry" -> createAndRetry(curator(url), path(url, name));
      default -> throw new IllegalArgumentException("no library is called " + library);
    };
  }

  RedissonClient redisson(String url) {
    return redissons.computeIfAbsent(url, key -> Redisson.create(config(Address.of(key))));
  }

  void close() {
    redissons.values().forEach(client -> client.shutdown(0, 5, TimeUnit.SECONDS));
    redissons.clear();
    curators.values().forEach(CuratorFramework::close);
    curators.clear();
  }

  private static Config config(Address address) {
    String[] nodes =
        Arrays.stream(address.hosts().split(",")).map("redis://"::concat).toArray(String[]::new);
    Config config = new Config();
    switch (address.scheme()) {
      case "redis" -> config.useSingleServer().setAddress(nodes[0]);
      case "redis+sentinel" ->
          config.useSentinelServers().setMasterName(address.path()).addSentinelAddress(nodes);
      case "redis+cluster" -> config.useClusterServers().addNodeAddress(nodes);
      default -> throw new IllegalArgumentException("not a Redis scheme: " + address.scheme());
    }
    return config;
  }

  private CuratorFramework curator(String url) {
    return curators.computeIfAbsent(
        url,
        key -> {
          CuratorFramework client =
              CuratorFrameworkFactory.newClient(
                  Address.of(key).hosts(), new ExponentialBackoffRetry(1000, 3));
          client.start();
          return client;
        });
  }

  private static String path(String url, String name) {
    return "/" + Address.of(url).path() + "/" + name;
  }

  private static Lock mutex(RLock lock) {
    return write -> {
      lock.lock();
      return lock::unlock;
    };
  }

  private static Lock readWrite(RReadWriteLock lock) {
    Lock reader = mutex(lock.readLock());
    Lock writer = mutex(lock.writeLock());
    return write -> (write ? writer : reader).acquire(write);
  }

  private static Lock semaphore(RPermitExpirableSemaphore semaphore) {
    semaphore.trySetPermits(PERMITS);
    return write -> {
      String permit = semaphore.acquire(PERMIT_LEASE_SECONDS, TimeUnit.SECONDS);
      return () -> semaphore.release(permit);
    };
  }

  private static Lock queued(InterProcessMutex mutex) {
    return write -> {
      mutex.acquire();
      return mutex::release;
    };
  }

  /** The lock without a queue: whoever creates the node holds it. */
  private static Lock createAndRetry(CuratorFramework client, String path) {
    return write -> {
      while (true) {
        try {
          client.create().creatingParentsIfNeeded().withMode(CreateMode.EPHEMERAL).forPath(path);
          return () -> client.delete().forPath(path);
        } catch (KeeperException.NodeExistsException held) {
          Thread.sleep(1);
        }
      }
    };
  }

  /** {@code scheme://host:port,host:port/path}, as in a distmutex URL. */
  private record Address(String scheme, String hosts, String path) {
    static Address of(String url) {
      URI uri = URI.create(url);
      return new Address(uri.getScheme(), uri.getAuthority(), uri.getPath().replaceFirst("/", ""));
    }
  }
}
