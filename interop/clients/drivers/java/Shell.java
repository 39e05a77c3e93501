import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.PrintStream;
import java.util.ArrayList;
import java.util.List;
import java.util.Properties;
import java.util.Scanner;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.kafka.common.utils.internals.Exit;

/** Reads a class and its arguments from each line, as JSON, runs it, and prints a result. See shell.go. */
final class Shell {
  record Result(int status, String output) {}

  private Shell() {}

  public static void main(String[] args) throws IOException, ReflectiveOperationException {
    var json = new ObjectMapper();
    try (PrintStream results = System.out; var lines = new Scanner(System.in, UTF_8)) {
      while (lines.hasNextLine()) {
        List<String> command = List.of(json.readValue(lines.nextLine(), String[].class));
        results.println(json.writeValueAsString(run(command.get(0), command.subList(1, command.size()))));
      }
    }
  }

  private static Result run(String className, List<String> args) throws ReflectiveOperationException {
    var status = new AtomicInteger();
    Exit.setExitProcedure((code, message) -> status.compareAndSet(0, code));
    var output = new ByteArrayOutputStream();
    System.setOut(new PrintStream(output, true, UTF_8));
    var before = (Properties) System.getProperties().clone();
    Object rest = takeProperties(args).toArray(String[]::new);
    Class.forName(className).getMethod("main", String[].class).invoke(null, rest);
    System.setProperties(before);
    return new Result(status.get(), output.toString(UTF_8));
  }

  private static List<String> takeProperties(List<String> args) {
    List<String> rest = new ArrayList<>();
    for (String arg : args) {
      if (arg.startsWith("-J-D")) {
        String[] pair = arg.substring("-J-D".length()).split("=", 2);
        System.setProperty(pair[0], pair[1]);
      } else {
        rest.add(arg);
      }
    }
    return rest;
  }
}
