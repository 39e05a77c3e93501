import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.util.HexFormat;
import javax.security.auth.x500.X500Principal;
import org.apache.kafka.common.security.ssl.SslPrincipalMapper;

/** Takes pairs of a subject and mapping rules, and prints the principal that Kafka makes of each. All is in hex. */
public final class Principals {
  private Principals() {}

  public static void main(String[] args) {
    HexFormat hex = HexFormat.of();
    for (int i = 0; i < args.length; i += 2) {
      String subject = new X500Principal(hex.parseHex(args[i])).getName();
      String rules = new String(hex.parseHex(args[i + 1]), UTF_8);
      System.out.println(hex.formatHex(principal(subject, rules).getBytes(UTF_8)));
    }
  }

  private static String principal(String subject, String rules) {
    try {
      return "User:" + SslPrincipalMapper.fromRules(rules).getName(subject);
    } catch (IOException | RuntimeException refusal) {
      return "refused";
    }
  }
}
