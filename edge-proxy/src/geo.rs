//! Where a visitor is.

use std::{net::IpAddr, sync::Arc};

use maxminddb::Reader;
use serde::Deserialize;
use tindra_protocol::call::{Geo, Place};

use crate::{GeoSource, SetupError};

pub(crate) enum Locator {
    Fixed(Option<Arc<Geo>>),
    Database(Box<Reader<Vec<u8>>>),
}

impl Locator {
    pub(crate) fn open(source: &GeoSource) -> Result<Self, SetupError> {
        Ok(match source {
            GeoSource::None => Self::Fixed(None),
            GeoSource::Fixed(geo) => Self::Fixed(Some(Arc::new(geo.clone()))),
            GeoSource::Database(path) => {
                let unusable =
                    |error| SetupError::Geo { path: path.clone(), source: Box::new(error) };
                Self::Database(Box::new(Reader::open_readfile(path).map_err(unusable)?))
            }
        })
    }

    pub(crate) fn locate(&self, ip: IpAddr) -> Option<Arc<Geo>> {
        match self {
            Self::Fixed(geo) => geo.clone(),
            Self::Database(reader) => {
                let record: Record = reader.lookup(ip).ok()?.decode().ok()??;
                Some(Arc::new(record.into()))
            }
        }
    }
}

/// The parts of a City or Country record that functions are given.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Record {
    city: Named,
    country: Option<Named>,
    subdivisions: Vec<Named>,
    location: Location,
    postal: Postal,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    iso_code: Option<String>,
    names: Names,
}

#[derive(Default, Deserialize)]
struct Names {
    en: Option<String>,
}

#[derive(Default, Deserialize)]
struct Location {
    latitude: Option<f64>,
    longitude: Option<f64>,
    time_zone: Option<String>,
}

#[derive(Default, Deserialize)]
struct Postal {
    code: Option<String>,
}

impl From<Record> for Geo {
    fn from(record: Record) -> Self {
        let place = |named: Named| Place { code: named.iso_code, name: named.names.en };
        Self {
            city: record.city.names.en,
            country: record.country.map(place),
            subdivision: record.subdivisions.into_iter().next().map(place),
            latitude: record.location.latitude,
            longitude: record.location.longitude,
            timezone: record.location.time_zone,
            postal_code: record.postal.code,
        }
    }
}
