package export_wit_world

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"

	wit "go.bytecodealliance.org/pkg/wit/types"

	outgoing "local/plugin/bindings/wasi_http_outgoing_handler"
	wasi "local/plugin/bindings/wasi_http_types"
	streams "local/plugin/bindings/wasi_io_streams"
)

const maxWriteBytes = 4096

// Transport sends net/http's requests through wasi:http, with whole bodies in memory.
// Copy it next to your plugin.go.
type Transport struct{}

func (Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	var body []byte
	if request.Body != nil {
		defer request.Body.Close()
		var err error
		if body, err = io.ReadAll(request.Body); err != nil {
			return nil, err
		}
	}
	prepared, err := prepare(request, len(body))
	if err != nil {
		return nil, err
	}
	sink := prepared.Body().Ok()
	defer sink.Drop()
	sent := outgoing.Handle(prepared, wit.None[*wasi.RequestOptions]())
	if sent.IsErr() {
		return nil, failure(sent.Err())
	}
	future := sent.Ok()
	defer future.Drop()
	writeBody(sink, body)

	ready := future.Subscribe()
	ready.Block()
	ready.Drop()
	answer := future.Get().Some().Ok()
	if answer.IsErr() {
		return nil, failure(answer.Err())
	}
	return readResponse(answer.Ok(), request)
}

func failure(code wasi.ErrorCode) error {
	if code.Tag() == wasi.ErrorCodeHttpRequestDenied {
		return errors.New("denied: the handler was not granted this host")
	}
	return fmt.Errorf("case %d of wasi:http's error-code", code.Tag())
}

func prepare(request *http.Request, length int) (*wasi.OutgoingRequest, error) {
	fields := wasi.MakeFields()
	defer fields.Drop()
	for name, values := range request.Header {
		for _, value := range values {
			if fields.Append(name, []byte(value)).IsErr() {
				return nil, fmt.Errorf("the header %s is malformed or not allowed", name)
			}
		}
	}
	fields.Set("content-length", [][]byte{[]byte(strconv.Itoa(length))})
	scheme := wasi.MakeSchemeHttps()
	if request.URL.Scheme == "http" {
		scheme = wasi.MakeSchemeHttp()
	}
	prepared := wasi.MakeOutgoingRequest(fields)
	if prepared.SetMethod(wasi.MakeMethodOther(request.Method)).IsErr() ||
		prepared.SetScheme(wit.Some(scheme)).IsErr() ||
		prepared.SetAuthority(wit.Some(request.URL.Host)).IsErr() ||
		prepared.SetPathWithQuery(wit.Some(request.URL.RequestURI())).IsErr() {
		prepared.Drop()
		return nil, errors.New("the method or the URL is malformed")
	}
	return prepared, nil
}

// It reports no error: the response, or the lack of one, says better what went wrong.
func writeBody(sink *wasi.OutgoingBody, body []byte) {
	stream := sink.Write().Ok()
	for chunk := range slices.Chunk(body, maxWriteBytes) {
		if stream.BlockingWriteAndFlush(chunk).IsErr() {
			break
		}
	}
	stream.Drop()
	wasi.OutgoingBodyFinish(sink, wit.None[*wasi.Fields]())
}

func readResponse(incoming *wasi.IncomingResponse, request *http.Request) (*http.Response, error) {
	defer incoming.Drop()
	fields := incoming.Headers()
	defer fields.Drop()
	source := incoming.Consume().Ok()
	defer source.Drop()
	stream := source.Stream().Ok()
	defer stream.Drop()

	var body []byte
	chunk := stream.BlockingRead(1 << 16)
	for ; chunk.IsOk(); chunk = stream.BlockingRead(1 << 16) {
		body = append(body, chunk.Ok()...)
	}
	if chunk.Err().Tag() != streams.StreamErrorClosed {
		return nil, io.ErrUnexpectedEOF
	}
	header := http.Header{}
	for _, field := range fields.Entries() {
		header.Add(field.F0, string(field.F1))
	}
	status := int(incoming.Status())
	return &http.Response{
		Status:        fmt.Sprint(status, " ", http.StatusText(status)),
		StatusCode:    status,
		Header:        header,
		Body:          io.NopCloser(bytes.NewReader(body)),
		ContentLength: int64(len(body)),
		Request:       request,
	}, nil
}
