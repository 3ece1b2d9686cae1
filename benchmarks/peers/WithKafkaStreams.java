import com.fasterxml.jackson.annotation.JsonIgnoreProperties;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.processor.api.FixedKeyProcessor;
import org.apache.kafka.streams.processor.api.FixedKeyProcessorContext;
import org.apache.kafka.streams.processor.api.FixedKeyRecord;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

/** Kafka Streams, exactly once: JSON in and out, a running sum for each bus, and no model. */
public class WithKafkaStreams {
  static final ObjectMapper JSON = new ObjectMapper();

  @JsonIgnoreProperties(ignoreUnknown = true)
  record Reading(String vehicle_id, long time, double pack_voltage_v, double pack_current_a) {}

  record Power(String vehicle_id, long time, double measured_kw, double energy_kwh) {}

  static class Sum implements FixedKeyProcessor<String, byte[], byte[]> {
    FixedKeyProcessorContext<String, byte[]> context;
    KeyValueStore<String, Double> totals;

    public void init(FixedKeyProcessorContext<String, byte[]> context) {
      this.context = context;
      totals = context.getStateStore("totals");
    }

    public void process(FixedKeyRecord<String, byte[]> message) {
      try {
        Reading reading = JSON.readValue(message.value(), Reading.class);
        double kw = reading.pack_voltage_v * reading.pack_current_a / 1000;
        Double before = totals.get(message.key());
        double kwh = (before == null ? 0 : before) + kw / 3600;
        totals.put(message.key(), kwh);
        context.forward(message.withValue(JSON.writeValueAsBytes(new Power(reading.vehicle_id, reading.time, kw, kwh))));
      } catch (IOException error) {
        throw new UncheckedIOException(error);
      }
    }
  }

  /** Its arguments are the broker, the input topic, the output topic and a folder for state. */
  public static void main(String[] arguments) {
    var store = Stores.keyValueStoreBuilder(Stores.inMemoryKeyValueStore("totals"), Serdes.String(), Serdes.Double());
    var builder = new StreamsBuilder().addStateStore(store.withCachingEnabled());
    builder
        .stream(arguments[1], Consumed.with(Serdes.String(), Serdes.ByteArray()))
        .filter((key, value) -> key != null) // Wattline's runs have left their ticks in the topic.
        .processValues(Sum::new, "totals")
        .to(arguments[2], Produced.with(Serdes.String(), Serdes.ByteArray()));
    var settings = new Properties();
    settings.put("application.id", arguments[2]);
    settings.put("bootstrap.servers", arguments[0]);
    settings.put("processing.guarantee", "exactly_once_v2");
    settings.put("state.dir", arguments[3]);
    new KafkaStreams(builder.build(), settings).start();
  }
}
