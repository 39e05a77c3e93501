import java.io.File;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.List;
import org.apache.log4j.BasicConfigurator;
import org.apache.log4j.Level;
import org.apache.log4j.Logger;
import org.apache.zookeeper.server.ServerCnxnFactory;
import org.apache.zookeeper.server.ZooKeeperServer;

/** Runs ZooKeeper and Kafka in one process. It takes ZooKeeper's folder and port, and Kafka's settings file. */
final class WithZooKeeper {
  private WithZooKeeper() {}

  public static void main(String[] args) throws IOException, InterruptedException {
    BasicConfigurator.configure();
    Logger.getRootLogger().setLevel(Level.WARN);

    var dir = new File(args[0]);
    var zooKeeper = new ZooKeeperServer(dir, dir, ZooKeeperServer.DEFAULT_TICK_TIME);
    var address = new InetSocketAddress("127.0.0.1", Integer.parseInt(args[1]));
    ServerCnxnFactory.createFactory(address, 0).startup(zooKeeper);
    // The session of a broker that was killed would keep its id taken.
    List.copyOf(zooKeeper.getZKDatabase().getSessions()).forEach(zooKeeper::closeSession);
    kafka.Kafka.main(new String[] {args[2]});
  }
}
