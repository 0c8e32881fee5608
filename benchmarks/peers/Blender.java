// Fixed-eta EWA on Kafka Streams, exactly once, and as lean as we could make it: one thread, a cached
// store in memory, binary state that is changed in place, and Jackson's streaming API with fast doubles.
//
// Arguments: BOOTSTRAP GROUP INPUT OUTPUT COMMIT_MS ETA EXPERT...

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import com.fasterxml.jackson.core.StreamReadFeature;
import com.fasterxml.jackson.core.StreamWriteFeature;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

// A stream's state is a score for each expert, then for each pending round its label, the mask of the
// experts heard, and their predictions.
public class Blender implements Processor<byte[], byte[], byte[], byte[]> {
    private static final JsonFactory JSON = JsonFactory.builder()
        .enable(StreamReadFeature.USE_FAST_DOUBLE_PARSER)
        .enable(StreamWriteFeature.USE_FAST_DOUBLE_WRITER)
        .build();
    private static final int MASK = 8;
    private static final int PREDICTIONS = 16;

    private final double eta;
    private final List<String> experts;
    private final Map<String, Integer> seats = new HashMap<>();
    private final int scoresSize;
    private final int roundSize;
    private final double[] weights;
    private final ByteArrayOutputStream output = new ByteArrayOutputStream();
    private ProcessorContext<byte[], byte[]> context;
    private KeyValueStore<byte[], byte[]> store;

    // The event in hand.
    private boolean isOutcome;
    private String stream;
    private long round;
    private double value;
    private long heard;
    private final double[] predictions;

    Blender(double eta, List<String> experts) {
        this.eta = eta;
        this.experts = experts;
        experts.forEach(expert -> seats.put(expert, seats.size()));
        scoresSize = 8 * experts.size();
        roundSize = PREDICTIONS + scoresSize;
        weights = new double[experts.size()];
        predictions = new double[experts.size()];
    }

    @Override
    public void init(ProcessorContext<byte[], byte[]> context) {
        this.context = context;
        store = context.getStateStore("streams");
    }

    @Override
    public void process(Record<byte[], byte[]> record) {
        try {
            parse(record.value());
            byte[] stored = store.get(record.key());
            ByteBuffer state = ByteBuffer.wrap(stored == null ? new byte[scoresSize] : stored);
            int at = scoresSize;
            while (at < state.capacity() && state.getLong(at) != round) {
                at += roundSize;
            }
            if (!isOutcome) {
                store.put(record.key(), predict(record, state, at));
            } else if (at < state.capacity()) {
                store.put(record.key(), learn(state, at));
            }
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private void parse(byte[] json) throws IOException {
        heard = 0;
        int seat = -1;
        try (JsonParser parser = JSON.createParser(json)) {
            parser.nextToken();
            for (String field; (field = parser.nextFieldName()) != null; ) {
                parser.nextToken();
                switch (field) {
                    case "type" -> isOutcome = parser.getText().equals("outcome");
                    case "stream" -> stream = parser.getText();
                    case "round" -> round = parser.getLongValue();
                    case "expert" -> seat = seats.get(parser.getText());
                    case "value" -> value = parser.getDoubleValue();
                    case "values" -> {
                        while (parser.nextToken() == JsonToken.FIELD_NAME) {
                            int own = seats.get(parser.currentName());
                            parser.nextToken();
                            hear(own, parser.getDoubleValue());
                        }
                    }
                    default -> parser.skipChildren();
                }
            }
        }
        if (seat >= 0) {
            hear(seat, value);
        }
    }

    private void hear(int seat, double prediction) {
        predictions[seat] = prediction;
        heard |= 1L << seat;
    }

    private byte[] predict(Record<byte[], byte[]> record, ByteBuffer state, int at) throws IOException {
        if (at == state.capacity()) {
            state = ByteBuffer.wrap(Arrays.copyOf(state.array(), at + roundSize)).putLong(at, round);
        }
        for (long rest = heard; rest != 0; rest &= rest - 1) {
            int seat = Long.numberOfTrailingZeros(rest);
            state.putDouble(at + PREDICTIONS + 8 * seat, predictions[seat]);
        }
        long mask = state.getLong(at + MASK) | heard;
        state.putLong(at + MASK, mask);
        if (Long.bitCount(mask) == experts.size()) {
            context.forward(record.withValue(blend(state, at)));
        }
        return state.array();
    }

    private byte[] blend(ByteBuffer state, int at) throws IOException {
        double top = Double.NEGATIVE_INFINITY, total = 0, blend = 0;
        for (int seat = 0; seat < weights.length; seat++) {
            top = Math.max(top, state.getDouble(8 * seat));
        }
        for (int seat = 0; seat < weights.length; seat++) {
            total += weights[seat] = Math.exp(state.getDouble(8 * seat) - top);
        }
        for (int seat = 0; seat < weights.length; seat++) {
            weights[seat] /= total;
            blend += weights[seat] * state.getDouble(at + PREDICTIONS + 8 * seat);
        }
        output.reset();
        try (JsonGenerator json = JSON.createGenerator(output)) {
            json.writeStartObject();
            json.writeStringField("type", "blend");
            json.writeStringField("stream", stream);
            json.writeNumberField("round", round);
            json.writeNumberField("value", blend);
            json.writeNumberField("revision", 0);
            json.writeStringField("reason", "complete");
            json.writeObjectFieldStart("weights");
            for (int seat = 0; seat < weights.length; seat++) {
                json.writeNumberField(experts.get(seat), weights[seat]);
            }
            json.writeEndObject();
            json.writeEndObject();
        }
        return output.toByteArray();
    }

    private byte[] learn(ByteBuffer state, int at) {
        for (int seat = 0; seat < weights.length; seat++) {
            double error = state.getDouble(at + PREDICTIONS + 8 * seat) - value;
            state.putDouble(8 * seat, state.getDouble(8 * seat) - eta * error * error);
        }
        byte[] rest = Arrays.copyOf(state.array(), state.capacity() - roundSize);
        System.arraycopy(state.array(), at + roundSize, rest, at, rest.length - at);
        return rest;
    }

    public static void main(String[] arguments) {
        int commitMs = Integer.parseInt(arguments[4]);
        double eta = Double.parseDouble(arguments[5]);
        List<String> experts = List.of(arguments).subList(6, arguments.length);
        var bytes = Serdes.ByteArray();
        var store = Stores.keyValueStoreBuilder(Stores.inMemoryKeyValueStore("streams"), bytes, bytes);
        Topology topology = new Topology()
            .addSource("events", bytes.deserializer(), bytes.deserializer(), arguments[2])
            .addProcessor("blender", () -> new Blender(eta, experts), "events")
            .addStateStore(store.withCachingEnabled(), "blender")
            .addSink("blends", arguments[3], bytes.serializer(), bytes.serializer(), "blender");
        Properties settings = new Properties();
        settings.putAll(Map.of(
            "bootstrap.servers", arguments[0],
            "application.id", arguments[1],
            "state.dir", "state",
            "processing.guarantee", "exactly_once_v2",
            "commit.interval.ms", commitMs,
            "poll.ms", Math.min(commitMs, 100),
            "statestore.cache.max.bytes", 64 << 20,
            "producer.batch.size", 256 << 10,
            "producer.retry.backoff.ms", 10,
            "producer.transaction.timeout.ms", 60_000));
        new KafkaStreams(topology, settings).start();
    }
}
