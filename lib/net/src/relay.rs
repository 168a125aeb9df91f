//! Carries TCP and DNS over an instance's channel.
//!
//! Bytes travel in frames with a 16-bit length, as DNS does over TCP. An empty frame is the end of one
//! direction: Firecracker's vsock cannot pass on a half-close by itself.

use std::io;

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};

const CHUNK_BYTES: usize = 16 * 1024;

pub async fn read_frame(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; from.read_u16().await?.into()];
    from.read_exact(&mut frame).await?;
    Ok(frame)
}

pub async fn write_frame(to: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    let length = u16::try_from(bytes.len()).map_err(io::Error::other)?;
    to.write_all(&[&length.to_be_bytes(), bytes].concat()).await
}

/// Copies between `tcp` and a framed `channel` until both directions end, calling `moved` for each frame.
/// If the channel breaks, `tcp` is reset, so that a cut stream does not look whole.
pub async fn splice(
    mut tcp: TcpStream,
    channel: impl AsyncRead + AsyncWrite,
    moved: impl Fn(),
) -> io::Result<()> {
    let (mut from_channel, mut to_channel) = tokio::io::split(channel);
    let (mut from_tcp, mut to_tcp) = tcp.split();
    let inward = async {
        loop {
            let frame = read_frame(&mut from_channel).await?;
            moved();
            if frame.is_empty() {
                return to_tcp.shutdown().await;
            }
            to_tcp.write_all(&frame).await?;
        }
    };
    let outward = async {
        let mut chunk = vec![0; CHUNK_BYTES];
        loop {
            let length = from_tcp.read(&mut chunk).await?;
            moved();
            write_frame(&mut to_channel, &chunk[..length]).await?;
            if length == 0 {
                return Ok(());
            }
        }
    };
    let result = tokio::try_join!(inward, outward).map(drop);
    if result.is_err() {
        tcp.set_zero_linger()?;
    }
    result
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    async fn tcp_pair() -> (TcpStream, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        (near, listener.accept().await.unwrap().0)
    }

    #[tokio::test]
    async fn an_answer_follows_a_half_close() {
        let ((mut client, inner), (outer, mut server)) = (tcp_pair().await, tcp_pair().await);
        let (guest, host) = tokio::io::duplex(64);
        tokio::spawn(splice(inner, guest, || {}));
        tokio::spawn(splice(outer, host, || {}));

        client.write_all(b"question").await.unwrap();
        client.shutdown().await.unwrap();
        let mut text = String::new();
        server.read_to_string(&mut text).await.unwrap();
        server.write_all(b", answer").await.unwrap();
        drop(server);
        client.read_to_string(&mut text).await.unwrap();
        assert_eq!(text, "question, answer");
    }

    #[tokio::test]
    async fn a_broken_channel_resets_the_connection() {
        let (mut client, inner) = tcp_pair().await;
        let (guest, _) = tokio::io::duplex(64);
        splice(inner, guest, || {}).await.unwrap_err();
        let error = client.read_u8().await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
    }
}
